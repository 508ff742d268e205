"""Erasing users from everything that is stored, and keeping them out of later retrains."""
