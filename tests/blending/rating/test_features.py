import numpy as np
import pytest
from planted import SEED, ask, fit_members, planted, training_of

from recsys.blending.rating.features import (
    SESSION_SECONDS,
    item_embeddings,
    member_signals,
    neighbour_sums,
    tree_features,
)
from recsys.blending.rating.segments import PairBatch, Segment
from recsys.kernels.timeline import Timeline
from recsys.members.bpmf import Bpmf
from recsys.testing import dataset_of


def test_neighbour_sums_are_those_of_a_plain_loop():
    events = planted().events
    training = training_of(dataset_of(events.user, events.item, events.rating, 1 + events.time % 200))
    (vectors,) = item_embeddings(fit_members(training, {}), None)
    query, pairs = ask(training, [3, 3, 8], [0, 7, 7], [5, 90, 300])
    rated = query.history
    values = np.random.default_rng(SEED).standard_normal((len(rated), 8), np.float32)
    stops = Timeline.from_times(rated.indptr, rated.time).locate(pairs.row, pairs.time)
    found = neighbour_sums(vectors, rated, values, pairs, stops.place)
    for pair in range(len(pairs)):
        own = rated.user == pairs.row[pair]
        s = (vectors[rated.item[own]] @ vectors[pairs.item[pair]]).clip(min=0.01)
        n = (1 + np.abs(rated.time[own] - pairs.time[pair]) / SESSION_SECONDS) ** -1.5
        weights = np.array([s**4, s**12, n * s**2, n * s**6, s * (s == s.max())])
        np.testing.assert_allclose(found[pair], weights @ values[own], atol=1e-4)


@pytest.mark.parametrize("timed", [True, False])
def test_items_of_one_taste_are_alike_by_audience_and_by_factors(timed):
    fitted = fit_members(training_of(planted(timed=timed)), {"bpmf": Bpmf(rank=5, sweeps=20)})
    by_audience, by_factors = item_embeddings(fitted, "bpmf")
    for vectors in by_audience[:80], by_factors[:80]:
        nearest = (vectors @ vectors.T - np.eye(80)).argmax(axis=1)
        assert np.mean(nearest % 4 == np.arange(80) % 4) > 0.9


def test_segments_are_told_apart_and_each_has_finite_features():
    training = training_of(planted())
    times = training.now - np.array([0, 1, 1, 0, 1])
    batch = PairBatch(fit_members(training, {}), *ask(training, [0, 0, 200, 0, 200], [1, 1, 1, 80, 80], times))
    assert batch.segment.tolist() == list(Segment)
    assert np.isfinite(tree_features(batch, member_signals(batch, []), batch.biases(), None)).all()
