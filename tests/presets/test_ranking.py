from dataclasses import replace

import pytest

from recsys.members import METHODS, method_class, method_name
from recsys.members.contract import Ranker
from recsys.members.inputs import Shape
from recsys.presets.ranking import holdouts, members

TINY = Shape(20, 5, 8)
LARGE = Shape(32_000_000, 200_000, 88_000, 32_000_000, 10, True, item_overlap=2e10)


@pytest.mark.parametrize("strategy", ["time", "last", "random"])
@pytest.mark.parametrize("shape", [TINY, LARGE, replace(LARGE, item_features=20)])
def test_default_has_als_and_popular_and_content_where_there_are_features(shape, strategy):
    chosen = members("default", shape, strategy)
    assert {"als", "popular"} <= set(chosen)
    assert ("content" in chosen) == bool(shape.item_features)
    assert not any(method.obstacle(shape) for method in chosen.values())


def test_best_has_every_ranker():
    rankers = {name for name in METHODS if issubclass(method_class(name), Ranker)}
    assert set(map(method_name, members("best", LARGE, "time").values())) == rankers


@pytest.mark.parametrize("strategy", ["time", "last", "random"])
def test_fast_is_estimated_to_take_minutes_at_most_on_large_data(strategy):
    fits = 2 + holdouts("fast", LARGE, strategy).folds
    assert fits * sum(method.cost(LARGE).seconds for method in members("fast", LARGE, strategy).values()) < 120
