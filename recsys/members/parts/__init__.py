"""Pieces that methods share, or that would crowd a method's own file."""
