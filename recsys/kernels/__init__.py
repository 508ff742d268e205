"""Compiled building blocks that several parts of the library share."""
