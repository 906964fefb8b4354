"""Streaming Naive Bayes. Importing this package starts nothing."""
