"""Stacking members' answers into one, for each objective."""
