"""The types that every step shares: events, ids, the dataset, results and their metrics."""
