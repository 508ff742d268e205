"""The finished recommender: raw ids in, tables out."""
