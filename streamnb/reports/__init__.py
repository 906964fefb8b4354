"""What is read from a model: predictions, explanations, quality, status and checks."""
