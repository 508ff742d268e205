"""The finished model, which takes raw ids and answers with tables. Start at recommender.py."""
