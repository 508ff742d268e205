"""The blend that predicts ratings. Start at `blend`.

Ratings are in standard units unless a comment says otherwise: less the mean rating, over the ratings' spread.
"""
