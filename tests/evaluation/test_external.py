from math import log2

import numpy as np
import pandas as pd
import pytest

from recsys.errors import RecsysError
from recsys.evaluation.external import evaluate_answers


def table(columns, *rows):
    return pd.DataFrame(rows, columns=["user_id", "item_id", *columns.split()])


EARLIER = table("rating", ("ann", "a", 5), ("ann", "b", 1), ("bo", "a", 3), ("bo", "z", 3))
LATER = table("rating", ("ann", "a", 5), ("ann", "c", 4), ("bo", "b", 2), ("cy", "a", 5), ("di", "d", 4))
LISTS = table("rank", ("ann", "a", 1), ("ann", "c", 2), ("bo", "b", 1), ("cy", "a", 3), ("other", "a", 1))
PREDICTIONS = LATER.drop(columns="rating").assign(prediction=[5, 4, 3, 3, 4])


def test_a_user_with_no_list_scores_zero_and_a_skipped_rank_stays_empty():
    assert evaluate_answers(LISTS, LATER)["ndcg_at_10"] == pytest.approx((1 + 1 / 2 + 0) / 3)
    assert evaluate_answers(LISTS, LATER, k=2)["hit_rate_at_2"] == pytest.approx(1 / 3)
    assert evaluate_answers(LISTS[:0], LATER)["ndcg_at_10"] == 0


def test_earlier_events_tell_seen_items_and_new_users():
    found = evaluate_answers(LISTS, LATER, EARLIER)
    assert found["ndcg_at_10_known_users"] == pytest.approx(1 / log2(3))
    assert found["ndcg_at_10_new_users"] == pytest.approx(1 / 4)
    assert found["catalogue_coverage_at_10"] == 2 / 4
    assert found["novelty_at_10"] == pytest.approx((0 + 1 + 0) / 3)
    assert evaluate_answers(LISTS, LATER, EARLIER, repeats=True)["ndcg_at_10_known_users"] == 1


def test_the_threshold_for_liking_can_be_set():
    assert evaluate_answers(LISTS, LATER, liked_from=2)["hit_rate_at_10"] == 3 / 4


def test_scores_order_a_list_and_ids_of_any_type_match():
    answers = table("score", (7, 1, 0.1), (7, 2, 0.9))
    assert evaluate_answers(answers, table("", ("7", "1")))["map_at_10"] == 1 / 2


def test_predictions_are_matched_by_pair_in_any_order():
    answers = PREDICTIONS.assign(lower=3.0, upper=4.5)[::-1]
    assert evaluate_answers(answers, LATER) == pytest.approx(
        {"rmse": 1, "mae": 3 / 5, "interval_coverage": 2 / 5, "interval_width": 1.5}
    )
    assert evaluate_answers(answers, LATER, EARLIER)["rmse_new_users"] == pytest.approx(2**0.5)


def test_a_pair_that_is_rated_again_takes_its_predictions_in_turn():
    events = table("rating", ("u", "i", 1), ("u", "i", 2), ("u", "i", 2), ("u", "unrated", np.nan))
    assert evaluate_answers(table("prediction", ("u", "i", 1), ("u", "i", 2)), events)["rmse"] == 0


@pytest.mark.parametrize(
    ("answers", "events", "message"),
    [
        (PREDICTIONS[1:], LATER, "1 of 5 rated events have no prediction, such as user ann with item a"),
        (PREDICTIONS.assign(prediction="high"), LATER, "not a finite number, such as high"),
        (PREDICTIONS, LATER.drop(columns="rating"), "no ratings"),
        (LISTS.drop(columns="rank"), LATER, "need a `prediction` column"),
        (LISTS.drop(columns="item_id"), LATER, "answers need a `item_id`"),
        (LISTS.assign(rank=[0, 1, 0, 0, 0]), LATER, "whole numbers from 1"),
        (LISTS.assign(rank=1), LATER, "user ann has the same `rank` twice"),
        (LISTS.assign(item_id="a"), LATER, "user ann has the same `item_id` twice"),
        (LISTS, LATER.assign(user_id="rekeyed"), "same ids"),
    ],
)
def test_malformed_answers_are_explained(answers, events, message):
    with pytest.raises(RecsysError, match=message):
        evaluate_answers(answers, events)


def test_events_that_were_all_seen_before_are_explained():
    with pytest.raises(RecsysError, match="nothing to hit"):
        evaluate_answers(LISTS, LATER, earlier=LATER)
