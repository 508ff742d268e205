"""One page that tells how a retrain went."""
