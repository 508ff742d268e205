"""Checks on the data, as Great Expectations suites."""
