from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from planted import SEED, training_of

from recsys.blending.fitted import FittedMembers
from recsys.config import CheckSettings
from recsys.data.read import read_dataset
from recsys.data.schema.interpret import excluding
from recsys.data.synthetic import generate
from recsys.erasure.profiles import profile_without_users
from recsys.validation.checks import validate
from recsys.validation.profile import profile

EVENTS = generate(6000, users=200, items=150, seed=SEED).astype({"user_id": str})
BOT = EVENTS.sample(5000, random_state=SEED).assign(user_id="bot", rating=1)  # it repeats each item many times
CASES = {
    "half of the users": (EVENTS, [str(n) for n in range(0, 200, 2)]),
    "the oldest users": (EVENTS, [str(n) for n in range(100)]),
    "users who dislike": (
        EVENTS.drop(columns="rating").assign(event=np.resize(["view", "dislike", "dislike"], len(EVENTS))),
        [str(n) for n in range(0, 200, 2)],
    ),
    "a bot": (pd.concat([EVENTS, BOT]), ["bot"]),
}


def erased_profile(table, users):
    dataset, reading = read_dataset(table)
    catalogue, fitted = SimpleNamespace(items=dataset.items), FittedMembers(training_of(dataset), {})
    model = SimpleNamespace(users=dataset.users, catalogue=catalogue, fitted=fitted)
    before = profile(dataset, reading)
    return before, profile_without_users(before, model, excluding(users)(dataset.users.ids))


@pytest.mark.parametrize("case", CASES)
def test_the_next_retrains_data_passes_the_checks_however_much_was_forgotten(case):
    table, users = CASES[case]
    before, after = erased_profile(table, users)
    tonight = read_dataset(table, forgotten=excluding(users))
    assert validate(*tonight, CheckSettings(), before).drifted
    assert validate(*tonight, CheckSettings(), after).failures == []


def test_the_counts_and_sketches_are_those_of_the_data_without_the_users():
    table, users = CASES["half of the users"]
    (before, after), truth = erased_profile(table, users), profile(*read_dataset(table[~table.user_id.isin(users)]))
    assert (after.events, after.users, after.items.events) == (truth.events, truth.users, truth.items.events)
    assert set(after.pairs.user) == set(before.pairs.user) & set(truth.users.hashes)
    times = table.timestamp[~table.user_id.isin(users)].to_numpy()
    assert after.times.events_since == [np.count_nonzero(times >= mark) for mark in after.times.marks]
