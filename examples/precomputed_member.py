"""A member that serves scores which another system computed."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from recsys.arrays import Array, Arrays, pack, unpack
from recsys.members.contract import Fitting, Ranker
from recsys.members.inputs import Query, Training


class Precomputed(Ranker):
    file: Path
    """A Parquet file: `user_id`, `item_id`, a positive `score`, and `as_of`, the time of the last event behind it."""

    folds_in = False

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        """Take the newest scores that saw no event after this fold's own. Later ones would leak the test."""
        table = pd.read_parquet(self.file)
        as_of = pd.to_datetime(table["as_of"], utc=True)
        table = table[as_of == as_of[as_of <= pd.to_datetime(data.now, unit="s", utc=True)].max()]
        user, item = fitting.users.encode(table["user_id"]), fitting.items.encode(table["item_id"])
        known = (user != fitting.users.unknown) & (item != fitting.items.unknown)
        scores = table["score"].to_numpy(np.float32)[known]
        return pack("scores", sparse.csr_array((scores, (user[known], item[known])), (data.n_users, data.n_items)))

    def score(self, state: Arrays, query: Query) -> Array:
        # `trained` is -1 for a user with a new history. The last row is that of unknown ids, and is empty.
        return unpack("scores", state)[query.trained].toarray()

    def take_users(self, state: Arrays, users: Array) -> Arrays:
        return pack("scores", unpack("scores", state)[users])
