"""Fitting members: the folds, the plan, tuning, the scheduler and the cache."""
