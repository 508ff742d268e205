from dataclasses import replace

import numpy as np
import pytest
from challengers import challenger_of
from planted import START, dataset_of, planted, training_of

from recsys.blending.answers import BIASES, BLEND, TRENDING
from recsys.blending.panel import Panel
from recsys.blending.ranking.catalogue import catalogue
from recsys.events import DAY
from recsys.gate.settings import GateSettings
from recsys.gate.verdict import judge
from recsys.ids import Vocabulary
from recsys.members.contract import Member
from recsys.model.recommender import Recommender

FULL = ["svd", "als", "popular"]


@pytest.fixture(scope="module")
def full():
    return challenger_of(planted(), FULL, "random")


@pytest.fixture(scope="module")
def crippled():
    return challenger_of(planted(), ["baseline"], "random")


def verdict_on(challenger, champion=None, settings=None, has_champion=True, **options):
    evaluation, evaluated, refitted = challenger
    options |= {"has_champion": has_champion, "champion_recipe": champion and champion.evaluation}
    return judge(evaluation, evaluated, lambda: refitted, settings or GateSettings(), **options)


def with_errors(challenger, factor, rows=slice(None)):
    """The same model, had its errors on some of the test's ratings been larger by a factor."""
    test = challenger.evaluation.rating
    predictions = test.predictions[BLEND].copy()
    predictions[rows] += (factor - 1) * test.errors(BLEND)[rows]
    rating = replace(test, predictions=test.predictions | {BLEND: predictions})
    return challenger._replace(evaluation=replace(challenger.evaluation, rating=rating))


def damaged(challenger, name, harm):
    panel = challenger.refitted.panel
    method, state = panel.members[name]
    state = {key: harm(array) if array.dtype.kind == "f" and array.ndim else array for key, array in state.items()}
    members = panel.members | {name: Member(method, state)}
    return challenger._replace(refitted=replace(challenger.refitted, panel=Panel(panel.training, members)))


def shuffled(array):
    return np.random.default_rng(0).permutation(array)


def test_the_same_settings_a_tie_and_better_settings_are_promoted(full, crippled):
    assert verdict_on(full).promote
    assert verdict_on(full, crippled).promote
    assert verdict_on(full, full).promote
    assert "a tie" in verdict_on(full, full).evidence[0]


def test_crippled_settings_are_refused_on_five_thousand_rows(full, crippled):
    verdict = verdict_on(crippled, full)
    assert not verdict.promote
    assert "predicted ratings are worse than those of the champion's settings" in verdict.headline
    assert all("beyond the margin" in line for line in verdict.evidence[:2])
    assert "--accept-change" in verdict.evidence[-1]


def test_worse_lists_alone_are_refused(full):
    verdict = verdict_on(challenger_of(planted(), ["svd"], "random"), full, GateSettings(rmse_margin=1))
    assert "lists are worse" in verdict.headline
    assert not verdict.promote


@pytest.mark.parametrize(("margin", "promoted"), [(0.01, False), (0.03, True)])
def test_the_margin_decides_whether_a_small_sure_loss_is_refused(full, margin, promoted):
    assert verdict_on(with_errors(full, 1.02), full, GateSettings(rmse_margin=margin)).promote == promoted


def test_a_loss_among_known_users_is_not_hidden_by_a_crowd_of_new_ones(full):
    test = full.evaluation.rating
    known = test.truth.user < 30
    crowded = replace(full.evaluation, rating=replace(test, user_sizes=test.user_sizes * known))
    challenger, settings = with_errors(full._replace(evaluation=crowded), 1.1, known), GateSettings(rmse_margin=0.05)
    verdict = verdict_on(challenger, full, settings)
    assert not verdict.promote
    assert verdict.evidence[0].startswith("For known users, RMSE")


def test_a_loss_that_rests_on_one_user_is_thin_evidence_unless_little_confidence_is_asked(full):
    users = full.evaluation.rating.truth.user
    challenger = with_errors(full, 5, users == np.bincount(users).argmax())
    verdict = verdict_on(challenger, full)
    assert verdict.promote
    assert "worse. The evidence is thin" in verdict.evidence[0]
    assert not verdict_on(challenger, full, GateSettings(confidence=0.55)).promote


def test_thin_evidence_of_a_loss_is_enough_against_fewer_members(full):
    test = full.evaluation.ranking
    lists = {name: test.lists[name] for name in test.lists if name != "popular"}
    reduced = full._replace(evaluation=replace(full.evaluation, ranking=replace(test, lists=lists)))
    assert verdict_on(reduced, full).promote
    users = full.evaluation.rating.truth.user
    verdict = verdict_on(with_errors(reduced, 5, users == np.bincount(users).argmax()), full)
    assert not verdict.promote
    assert "it has fewer members" in verdict.headline
    assert "The evidence is thin" in verdict.evidence[0]


def test_a_model_clearly_worse_than_plain_biases_is_refused(full):
    metrics = full.evaluation.metrics
    challenger = with_errors(full, 1.3 * metrics[BIASES]["rmse"] / metrics[BLEND]["rmse"])
    assert "worse than those of plain user and item biases" in verdict_on(challenger).headline
    assert verdict_on(challenger, settings=GateSettings(baseline_rmse_margin=0.5)).promote


def test_a_model_clearly_worse_than_trending_is_refused(full):
    test = full.evaluation.ranking
    swapped = replace(test, lists={BLEND: test.lists[TRENDING], TRENDING: test.lists[BLEND]})
    challenger = full._replace(evaluation=replace(full.evaluation, ranking=swapped))
    assert "worse than those of what is trending" in verdict_on(challenger).headline
    assert verdict_on(challenger, settings=GateSettings(trending_ndcg_margin=0.99)).promote


@pytest.mark.parametrize("name", ["svd", "als"])
@pytest.mark.parametrize("harm", [shuffled, np.zeros_like, lambda array: array * np.nan])
def test_a_damaged_member_is_refused_and_named_even_if_the_change_is_accepted(full, name, harm):
    verdict = verdict_on(damaged(full, name, harm), accepted=True)
    assert not verdict.promote
    assert f"refitted {name} is damaged" in verdict.headline


def test_a_damaged_ranker_is_refused_where_too_few_users_were_active_to_judge_it_by():
    events = planted(users=80).events
    few_are_new = dataset_of(events.user, events.item, time=events.time + 1e8 * (events.user < 8))
    challenger = challenger_of(few_are_new, ["ease"])
    assert verdict_on(challenger).promote
    assert "former favourites" in verdict_on(damaged(challenger, "ease", np.zeros_like)).evidence[0]


def test_a_refit_that_lost_what_it_should_carry_over_is_refused(full):
    model, arrays = full.refitted, full.refitted.rating.arrays
    changes = {
        "ids": {"users": Vocabulary(model.users.ids[::-1])},
        "histories": {"panel": Panel(training_of(planted(), slice(0, None, 2)), model.panel.members)},
        "blend weights": {"rating": replace(model.rating, arrays={key: one // 2 for key, one in arrays.items()})},
    }
    for part, change in changes.items():
        assert f"its {part} are damaged" in verdict_on(full._replace(refitted=replace(model, **change))).headline


def test_a_refit_whose_lists_are_short_or_all_alike_is_refused():
    challenger = challenger_of(planted(items=400, features=False), ["als"], "random")
    alike = verdict_on(damaged(challenger, "als", np.zeros_like))
    assert any("too few" in line for line in alike.evidence)
    catalogue(challenger.refitted.panel)["used"][12:] = False
    assert "lists are not full" in verdict_on(challenger).headline


def test_a_first_or_accepted_model_need_only_work(full, tmp_path):
    poor = with_errors(full, 3)
    assert verdict_on(poor, has_champion=False).promote
    assert "although its predicted ratings are worse" in verdict_on(poor, has_champion=False).headline
    assert verdict_on(poor, accepted=True).promote
    verdict = judge(*full[:2], lambda: Recommender.load(tmp_path), GateSettings(), has_champion=False)
    assert (verdict.promote, verdict.headline) == (False, "Refused: it does not load and score.")


def test_an_honest_refit_passes_where_every_list_turns_over():
    rng = np.random.default_rng(0)
    day = rng.uniform(0, 100, 8000)
    news = dataset_of(
        rng.integers(300, size=8000), (3 * day + rng.exponential(3, 8000)).astype(int), time=START + day * DAY
    )
    verdict = verdict_on(challenger_of(news, ["popular"]))
    assert verdict.promote
    assert any("share 0% of their items" in line for line in verdict.evidence)


@pytest.mark.parametrize("strategy", ["time", "last", "random"])
@pytest.mark.parametrize(("users", "each"), [(5, 4), (30, 5)])
def test_an_honest_refit_passes_on_tiny_data(users, each, strategy):
    assert verdict_on(challenger_of(planted(users, 12, each, seed=1), FULL, strategy), accepted=True).promote
