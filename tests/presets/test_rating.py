import pytest

from recsys.members import METHODS, method_class, method_name
from recsys.members.contract import Rater
from recsys.members.inputs import Shape
from recsys.presets.rating import extras, holdouts, members

STRATEGIES = ["time", "last", "random"]


def shape_of(ratings, features=0):
    users, items = ratings // 160 + 1, round(15 * ratings**0.5)
    return Shape(ratings, users, items, ratings, 5, True, 0, features, 20 * ratings**2 / items, 3 * ratings**2 / users)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("ratings", [20, 100_000, 32_000_000])
def test_the_default_has_the_classic_members_and_the_best_has_every_rater(ratings, strategy):
    shape = shape_of(ratings)
    assert {"bpmf", "knn", "svd", "als", "rbm"} <= set(members("default", shape, strategy))
    raters = {name for name in METHODS if issubclass(method_class(name), Rater)}
    assert set(map(method_name, members("best", shape, strategy).values())) == raters


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("ratings", [20, 100_000, 1_000_000, 32_000_000])
def test_best_has_the_members_of_default_unchanged_and_the_rest_are_extras(ratings, strategy):
    shape = shape_of(ratings)
    added = extras("best", shape, strategy)
    rest = [(name, method) for name, method in members("best", shape, strategy).items() if name not in added]
    assert rest == list(members("default", shape, strategy).items())
    assert "svdpp" in added
    assert ("bpmf_large" in added) == (ratings > 20)
    assert holdouts("best", shape, "time") == holdouts("default", shape, "time")


@pytest.mark.parametrize("preset", ["fast", "default"])
def test_content_joins_where_there_are_features(preset):
    assert "content" in members(preset, shape_of(100_000, features=20), "time")
    assert "content" not in members(preset, shape_of(100_000), "time")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_fast_fits_32_million_ratings_in_minutes_and_a_few_gigabytes(strategy):
    shape = shape_of(32_000_000)
    seconds, memory = members("fast", shape, strategy)["bpmf"].cost(shape)
    assert (2 + holdouts("fast", shape, strategy).folds) * seconds < 200
    assert memory < 3e9
