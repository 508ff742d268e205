"""The blend that predicts ratings. Start at `blend`.

Throughout, ratings are in standard units unless a name says otherwise: less the mean rating, over the ratings' spread.
"""
