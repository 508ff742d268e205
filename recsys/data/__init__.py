"""Reading: from a user's tables to an event log."""
