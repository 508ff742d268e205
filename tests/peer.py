"""Every prediction of a fitted rater, ours or Surprise's, as a table of the known users by the known items."""

from dataclasses import replace

import numpy as np
import pandas as pd
import surprise
from planted import SEED, ask

from recsys.members.contract import Fitting


def ours(method, training, folded=False):
    """Fit one of our methods. If `folded`, every user is folded in as though new."""
    shape = (training.n_users - 1, training.n_items - 1)
    query, pairs = ask(training, *np.indices(shape).reshape(2, -1))
    if folded:
        query = replace(query, trained=np.full_like(query.trained, -1))
    return method.predict(method.fit(training, Fitting(SEED)), query, pairs).reshape(shape)


def surprises(algorithm, training):
    """Fit an algorithm by Surprise's usual route. Rows go in by code, since it gives a tie to the earlier row."""
    rated = training.history.rated
    frame = pd.DataFrame({"user": rated.user, "item": rated.item, "rating": rated.rating.astype(float)})
    data = surprise.Dataset.load_from_df(frame.sort_values(["user", "item"]), surprise.Reader())
    algorithm.fit(data.build_full_trainset())
    users, items = range(training.n_users - 1), range(training.n_items - 1)
    return np.array([[algorithm.predict(user, item, clip=False).est for item in items] for user in users])


def differ(method, change, training):
    """Whether changed settings change the predictions."""
    other = type(method)(**method.model_dump() | change)
    return np.abs(ours(method, training) - ours(other, training)).max() > 1e-3
