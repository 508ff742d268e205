"""The flows' Prefect deployments and schedules, and the servers that run them."""
