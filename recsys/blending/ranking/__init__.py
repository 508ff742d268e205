"""The blend that makes lists. Start at blend.py: its stages are retrieval, features, reranker and backfill."""
