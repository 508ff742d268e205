"""Runs and model versions in MLflow, and the packaged form of a model."""
