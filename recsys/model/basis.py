"""What a prediction rests on, in plain words."""

import numpy as np
import pandas as pd

from recsys.arrays import Array
from recsys.model.audience import Audience

USERS = ("", "passed history", "unknown user", "unknown user (by features)", "unknown user (by passed history)")
ITEMS = ("", "unknown item", "unknown item (by features)")
PHRASES = pd.CategoricalDtype([", ".join(filter(None, (user, item))) or "personal" for user in USERS for item in ITEMS])


def basis(audience: Audience, user: Array, item: Array, item_known: Array, reads_features: bool) -> pd.Categorical:
    """An id with no events is unknown, even if it has a code."""
    training, newcomers = audience.training, (0, len(audience.newcomers))
    known = np.pad(training.history.sizes > 0, newcomers)
    described = np.pad(np.diff(training.user_features.indptr) > 0, newcomers) & reads_features
    passed = np.bincount(audience.fresh.user, minlength=audience.size) > 0
    of_user = np.select([known & ~passed, known, passed, described], [0, 1, 4, 3], 2).astype(np.int8) * len(ITEMS)
    described = (np.diff(training.item_features.indptr) > 0) & reads_features
    of_item = np.select([item_known, described], [0, 2], 1).astype(np.int8)
    return pd.Categorical.from_codes(of_user.take(user) + of_item.take(item), dtype=PHRASES, validate=False)
