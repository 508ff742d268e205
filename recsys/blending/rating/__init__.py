"""The blend that predicts ratings."""
