import math

import pytest

from recsys.config import Recipe
from recsys.errors import RecsysError
from recsys.members.inputs import Shape
from recsys.training.plan import GB, Budget, Plan, fit_to_budget, footprint, requested_plan

SMALL = Shape(100_000, 1000, 1700, 100_000, 5, True, user_overlap=2e7, item_overlap=2e7)
MANY_USERS = Shape(3_000_000, 150_000, 2000, 3_000_000, 5, True, user_overlap=2e10, item_overlap=2e8)
AMPLE = Budget(16 * GB, math.inf)


def plan(shape=SMALL, budget=AMPLE, tuned={}, **recipe):  # noqa: B006
    return fit_to_budget(requested_plan(Recipe(**recipe), shape, "time", tuned), shape, budget)


def seconds(planned):
    return sum(method.cost(SMALL).seconds * planned.fits(name) for name, method in planned.methods.items())


def test_the_default_preset_has_the_four_classics():
    assert {"knn", "svd", "als", "rbm"} <= set(plan().methods)


def test_a_method_can_be_a_member_twice():
    planned = plan(members=["svd", "small"], member={"small": {"method": "svd", "rank": 3}})
    assert planned.methods["small"].rank == 3 != planned.methods["svd"].rank
    assert planned.objectives["rating"].members == ["svd", "small"]
    assert Plan.from_json(planned.as_json()) == planned


def test_the_raters_that_best_adds_are_extras_unless_the_user_names_the_members():
    best = plan(preset="best")
    assert set(best.objectives["rating"].members) - set(best.extras) == set(plan().objectives["rating"].members)
    assert Plan.from_json(best.as_json()) == best
    assert plan(preset="best", members=["bpmf", "svdpp"]).extras == []


def test_the_users_settings_beat_tuned_ones():
    svd = plan(members=["svd"], member={"svd": {"rank": 3}}, tuned={"svd": {"rank": 9, "epochs": 7}}).methods["svd"]
    assert (svd.rank, svd.epochs) == (3, 7)


def test_user_based_knn_on_many_users_is_changed_and_the_run_is_told():
    planned = plan(MANY_USERS, members=["knn"], member={"knn": {"based": "user"}})
    assert footprint(planned.methods["knn"], MANY_USERS) <= AMPLE.memory < 8 * 150_000**2
    assert planned.notes["knn"].startswith("scaled down to")


def test_a_time_budget_is_met_and_each_objective_keeps_a_member():
    full = plan()
    hurried = plan(budget=Budget(AMPLE.memory, seconds(full) / 4))
    assert seconds(hurried) <= seconds(full) / 4
    assert set(hurried.notes) == {name for name in full.methods if hurried.methods.get(name) != full.methods[name]}
    assert all(members for members, _ in hurried.objectives.values())


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"members": ["svd"], "member": {"svd": {"rnak": 3}}}, "Unknown setting `rnak` in member.svd"),
        ({"members": ["svd"], "member": {"svdd": {"rank": 3}}}, "no member called 'svdd'"),
        ({"member": {"blend": {"method": "svd"}}}, "cannot be called 'blend'"),
        ({"members": ["svd"], "budget": Budget(0, math.inf)}, "No member can be trained.*memory"),
    ],
)
def test_a_plan_that_cannot_be_made_says_why(recipe, message):
    with pytest.raises(RecsysError, match=message):
        plan(**recipe)
