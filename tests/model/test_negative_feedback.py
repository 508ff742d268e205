from functools import cache

import mlflow
import numpy as np
import pandas as pd
import pytest
from challengers import challenger_of
from planted import planted
from shop import shop
from tables import read_with

from recsys.data.requests import history_settings, read_history
from recsys.evaluation.external import evaluate_answers
from recsys.evaluation.live import live_accuracy
from recsys.gate.integrity import check_refit
from recsys.model.recommender import Recommender
from recsys.tracking.packaging import package

EVERYTHING = 1000


def purchases():
    """`u0` dislikes, `u1` returns and `u2` partly returns their first purchase, long after it."""
    events = planted(users=80, items=40, each=8, rated=False).events
    ids = {"user_id": [f"u{n}" for n in events.user], "item_id": [f"i{n}" for n in events.item]}
    bought = pd.DataFrame(ids | {"event": "purchase", "quantity": 2, "timestamp": events.time})
    first = bought.sort_values("timestamp").groupby("user_id").head(1).set_index("user_id").loc[["u0", "u1", "u2"]]
    later = first.assign(event=["meh", "refund", "refund"], quantity=[1, 2, 1], timestamp=events.time.max())
    return pd.concat([bought, later.reset_index()], ignore_index=True)


@cache
def trained(repeats):
    dataset = read_with(purchases(), kinds={"meh": "dislike"})[0]
    return challenger_of(dataset, ["cooccurrence"], repeats=repeats)


def listed(model, user, **options):
    return list(model.recommend([user], EVERYTHING, **options)["item_id"])


@pytest.mark.parametrize("repeats", [False, True])
def test_what_was_disliked_or_returned_in_training_is_never_listed(repeats, tmp_path):
    trained(repeats).refitted.save(tmp_path / "model")
    model, (disliked, returned, partly) = Recommender.load(tmp_path / "model"), purchases()["item_id"][-3:]
    assert len(listed(model, "u0")) == (39 if repeats else 32)
    assert disliked not in listed(model, "u0")
    assert listed(model, "u1", allow=[returned]) == []
    assert (partly in listed(model, "u2")) == repeats


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("user", ["u5", "new"])
@pytest.mark.parametrize(
    "rows",
    [{"event": ["dislike"]}, {"action": ["meh", "view"]}, {"quantity": [3, -3]}, {"weight": [-1]}],
)
def test_what_a_history_dislikes_or_returns_is_never_listed_and_attracts_nothing(repeats, user, rows):
    model = trained(repeats).refitted
    usual = listed(model, user)
    unseen = next(item for item in usual if item in listed(trained(False).refitted, user))
    found = listed(model, user, history=pd.DataFrame({"user_id": user, "item_id": unseen, **rows}))
    assert sorted(found) == sorted(set(usual) - {unseen})
    if user == "new":
        assert found == [item for item in usual if item != unseen]


def test_a_history_means_the_same_as_a_file_and_as_a_frame(tmp_path):
    model = trained(True).refitted
    rows = {"item_id": ["i1", "i2", "i3", "i3"], "event": ["cart", "meh", "buy", "refund"], "weight": [9, 1, 100, 90]}
    frame = pd.DataFrame({"user_id": "new", **rows})
    frame.to_csv(tmp_path / "today.csv", index=False)
    from_file = read_history(tmp_path / "today.csv", history_settings(model.about))
    lists = [model.recommend(["new"], EVERYTHING, history) for history in (frame, from_file)]
    pd.testing.assert_frame_equal(*lists)
    assert len(lists[0]) == 39


def test_negative_feedback_survives_mlflow_s_check_of_the_input(tmp_path):
    package(model := trained(True).refitted, tmp_path / "model")
    served, usual = mlflow.pyfunc.load_model(tmp_path / "model"), listed(model, "new")
    for negative in {"event": "dislike"}, {"event_type": "meh"}, {"quantity": -1}:
        rows = [{"user_id": "new", "item_id": usual[0], "history": True, **negative}, {"user_id": "new"}]
        assert list(served.predict(pd.DataFrame(rows))["item_id"]) == usual[1:11]


def test_passing_a_user_s_whole_log_changes_nothing():
    model, users = trained(True).refitted, ["u0", "u1", "u2"]
    pd.testing.assert_frame_equal(model.recommend(users, history=purchases()), model.recommend(users))


def test_a_history_s_ratings_are_read_as_those_of_training_were():
    ratings = np.resize([-1, 5, 8, 9, -1, 7, 10], 643)
    model = challenger_of(read_with(purchases().drop(columns=["event", "quantity"]).assign(rating=ratings))[0], ["svd"])
    pair = pd.DataFrame({"user_id": ["new"], "item_id": "i1"})
    coded, empty = (model.refitted.predict(pair, pair.assign(rating=rating)) for rating in (-1, None))
    pd.testing.assert_frame_equal(coded, empty)


def test_a_later_return_does_not_fail_the_refitted_model_s_integrity_check():
    events = purchases()
    first = events[events["user_id"] == "u3"].nsmallest(1, "timestamp")
    refund = first.assign(event="refund", timestamp=events["timestamp"].max())
    events = pd.concat([events[events["user_id"] != "u3"], first, refund])
    _, evaluated, refitted = challenger_of(read_with(events, kinds={"meh": "dislike"})[0], ["cooccurrence"])
    assert [finding.fault for finding in check_refit(evaluated, lambda: refitted) if finding.fault] == []


def test_a_dislike_is_no_hit_for_another_system_or_for_a_champion():
    lists = pd.DataFrame({"user_id": "a", "item_id": ["x", "y"], "rank": [1, 2]})
    events = pd.DataFrame({"user_id": "a", "item_id": ["x", "y"], "event": ["dislike", "view"]})
    assert evaluate_answers(lists, events, k=2)["precision_at_2"] == 0.5
    model = trained(False).refitted
    later = model.recommend(k=1)[["user_id", "item_id"]].assign(event="dislike", timestamp=1_700_000_000)
    assert "ndcg_at_10" not in live_accuracy(model, read_with(later)[0])


@pytest.mark.parametrize("user", ["u8", "browser", "nobody"])
def test_an_item_with_an_empty_feature_row_and_no_events_is_listed_last(user):
    assert listed(shop(), user)[-1] == "blank"
    assert listed(shop(), user, allow=["blank", "unsold"]) == ["unsold", "blank"]
