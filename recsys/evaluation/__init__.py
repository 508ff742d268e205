"""Metrics on rows that a model was not fitted on, and comparisons of models by them."""
