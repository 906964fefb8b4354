"""Fitting a model's weights to a sample of its rows."""
