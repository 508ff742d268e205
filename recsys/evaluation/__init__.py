"""Metrics on rows that a model was not fitted on."""
