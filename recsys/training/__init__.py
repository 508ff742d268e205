"""Fitting members on folds."""
