"""From users' tables to a dataset, for training (`read`) and for scoring (`requests`)."""
