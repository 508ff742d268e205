"""Schedules, and the servers that run them."""
