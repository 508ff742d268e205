"""Small data whose structure is known, and the seed that the tests' random draws start from."""

import os

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys.blending.fitted import FittedMembers, Holdout
from recsys.core.dataset import Dataset
from recsys.core.events import DAY, Events
from recsys.core.ids import Vocabulary
from recsys.members.contract import Fitting, Member
from recsys.members.inputs import Pairs, Training

SEED = int(os.environ.get("TEST_SEED", "0"))  # the suite must pass under any
START = 1_600_000_000


def dataset_of(user, item, rating=None, time=None, weight=None, user_features=None, item_features=None):
    """Code n has the id `u<n>` or `i<n>`. Features are dense, with a row per id."""

    def side(prefix, codes, features):
        features = np.zeros((max(codes) + 1, 0)) if features is None else np.asarray(features)
        ids = Vocabulary(pa.array([f"{prefix}{code}" for code in range(len(features))]))
        return ids, sparse.csr_array(np.pad(features, ((0, 1), (0, 0))).astype(np.float32))

    (users, user_matrix), (items, item_matrix) = side("u", user, user_features), side("i", item, item_features)
    return Dataset(Events.of(user, item, rating, weight, time), users, items, user_matrix, item_matrix)


def planted(users=200, items=80, each=25, tastes=4, rated=True, timed=True, features=True, seed=0):
    """User u prefers, and mostly picks, the items i with i % tastes == u % tastes. Features tell the taste."""
    rng = np.random.default_rng(SEED + seed)
    match = np.arange(users)[:, None] % tastes == np.arange(items) % tastes
    appeal = 2 * match + rng.normal(0, 0.5, items) + rng.gumbel(size=match.shape)
    user, item = np.repeat(np.arange(users), each), np.argsort(-appeal)[:, :each].ravel()
    biases = rng.normal(0, 0.3, users)[user] + rng.normal(0, 0.4, items)[item]
    rating = np.round(2.4 + 1.6 * match[user, item] + biases + rng.normal(0, 0.5, len(user))).clip(1, 5)
    time = START + rng.integers(0, 200 * DAY, len(user))
    user_features, item_features = (np.eye(tastes)[np.arange(n) % tastes] if features else None for n in (users, items))
    return dataset_of(
        user, item, rating if rated else None, time if timed else None, None, user_features, item_features
    )


def training_of(dataset, rows=slice(None), repeats=False):
    return Training.of(dataset.events[rows], dataset.user_features, dataset.item_features, repeats)


def fit_members(training, methods, seed=SEED):
    return FittedMembers(
        training, {name: Member(one, one.fit(training, Fitting(seed))) for name, one in methods.items()}
    )


def holdout_of(dataset, fold, methods, repeats=False):
    return Holdout(fit_members(training_of(dataset, fold.fit, repeats), methods), dataset.events[fold.held_out])


def ask(training, users, items, time=None):
    """The query and the pairs for these user and item codes."""
    asked, rows = np.unique(users, return_inverse=True)
    time = np.full(len(rows), training.now) if time is None else np.asarray(time, float)
    return training.query(asked), Pairs(rows.astype(np.int32), np.asarray(items, np.int32), time)
