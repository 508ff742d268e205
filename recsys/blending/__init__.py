"""Blends, which combine the members' answers into one: `ranking` makes lists, and `rating` predicts ratings."""
