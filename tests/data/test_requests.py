import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tables import read_with

from recsys.data.requests import read_answers, read_history, read_ids, read_pairs
from recsys.data.settings import InputSettings
from recsys.errors import RecsysError

USUAL = InputSettings()


def test_pairs_have_a_row_for_each_row_in_order(file):
    pairs = read_pairs(file("movieId;userId;date\n007;NA;1970-01-02\n007;;\n007;NA;1970-01-02\n"), USUAL)
    assert pairs["item_id"].tolist() == ["007"] * 3
    assert pairs["user_id"].fillna("missing").tolist() == ["NA", "missing", "NA"]
    assert np.array_equal(pairs["timestamp"], [86_400, np.nan, 86_400], equal_nan=True)


@pytest.mark.parametrize("text", ["1\t2\t5\t1700000000\n", "1,2,1700000000\n"])
def test_pairs_with_no_header_are_laid_out_as_events_are(file, text):
    assert read_pairs(file(text), USUAL).to_numpy().tolist() == [["1", "2", 1700000000]]


@pytest.mark.parametrize("row", ["b,y,soon", "b"])
def test_a_pair_that_cannot_be_read_is_an_error(file, row):
    with pytest.raises(RecsysError, match="in rows 3"):
        read_pairs(file(f"user,item,time\na,x,5\n{row}\nc,z,6\n"), USUAL)


@pytest.mark.parametrize("header", ["kunde,ware", "user_id,item_id"])
def test_the_configs_names_apply_where_they_occur_and_its_layout_does_not(file, header):
    settings = InputSettings(columns={"user": "kunde", "item": "ware"}, delimiter=";", query="SELECT 1")
    assert read_pairs(file(f"{header}\na,x\n"), settings).to_numpy().tolist() == [["a", "x"]]


def test_a_time_that_cannot_be_read_is_shown_with_its_column(file):
    with pytest.raises(RecsysError, match="'soon' in asked_on"):
        read_pairs(file("user,item,asked_on\na,x,5\nb,y,soon\n"), InputSettings(columns={"time": "asked_on"}))


def test_history_is_filtered_and_weighed_as_training_is(file):
    path = file("user,item,quantity\na,x,10\na,y,1\na,y,-1\n,x,1\ngone,x,1\n")
    history = read_history(path, InputSettings(exclude_users=["gone"]))
    assert history[["user_id", "item_id", "weight"]].to_numpy().tolist() == [
        ["a", "x", 2],
        ["a", "y", 1],
        ["a", "y", -1],
    ]
    assert history["weight"][0] == read_with(path)[0].events.weight[0]
    assert history[["rating", "timestamp"]].isna().all(axis=None)


@pytest.mark.parametrize(("dates", "first"), [(["01/03/1970"], 59), (["01/03/1970", "01/20/1970"], 2)])
def test_the_configured_order_of_day_and_month_yields_to_the_one_that_a_history_shows(dates, first):
    history = read_history(pd.DataFrame({"user": "a", "item": "x", "date": dates}), InputSettings(day_first=True))
    assert history["timestamp"][0] == first * 86_400


def test_one_fresh_rating_stays_a_rating():
    assert read_history(pd.DataFrame({"user": [1], "item": [2], "rating": [5]}), USUAL)["rating"].tolist() == [5]


@pytest.mark.parametrize(
    "header", ["", "user_id\n", "Customer ID\n", "id\n", "# From the CRM\nuser_id\n", "sep=,\nuser_id\n"]
)
@pytest.mark.parametrize("ids", [["007", "NA", "8"], ["Ann Lee", "Bo Ek"], ["ann", "u2", "u3"]])
def test_a_list_of_ids_needs_no_header(file, header, ids):
    assert read_ids(file(header + "\n".join(ids)), USUAL, need="user_id").to_dict("list") == {"user_id": ids}


def test_a_deny_list_has_items_and_perhaps_users(file):
    assert read_ids(file("1\n2\n"), USUAL).to_dict("list") == {"item_id": ["1", "2"]}
    assert read_ids(file("item,user\n1,a\n"), USUAL).to_dict("list") == {"user_id": ["a"], "item_id": ["1"]}
    assert read_ids(file("item_id\n"), USUAL).to_dict("list") == {"item_id": []}


def test_a_deny_list_may_name_a_user_with_no_item(file):
    assert read_ids(file("user_id\na\n"), USUAL).to_dict("list") == {"user_id": ["a"]}
    assert read_ids(file("user,item\na,\n,x\n,\n"), USUAL).fillna("").to_numpy().tolist() == [["a", ""], ["", "x"]]


def test_a_list_of_items_is_not_taken_for_users(file):
    with pytest.raises(RecsysError, match="no user column"):
        read_ids(file("item_id\n1\n"), USUAL, need="user_id")


@pytest.mark.parametrize(
    ("column", "role"), [("prediction", "prediction"), ("rating", "prediction"), ("Rank", "rank"), ("score", "score")]
)
def test_answers_are_predictions_or_lists(file, column, role):
    answers = read_answers(file(f"user,item,{column}\n01,x,2\n"), USUAL)
    assert answers.to_dict("records") == [{"user_id": "01", "item_id": "x", role: 2}]


def test_answers_keep_their_intervals(file):
    answers = read_answers(file("user_id,item_id,prediction,lower,upper,basis\na,x,3,2,4.5,personal\n"), USUAL)
    assert answers.to_dict("records") == [{"user_id": "a", "item_id": "x", "prediction": 3, "lower": 2, "upper": 4.5}]


def test_answers_need_a_column_of_answers(file):
    with pytest.raises(RecsysError, match="holds no answers"):
        read_answers(file("user,item\na,x\n"), USUAL)


@pytest.mark.parametrize("text", ["313,Some film\n", "313\tHeat\t1995\n", '313;"Film, The"\n', "313,\n"])
@pytest.mark.parametrize("items", [None, pa.array(["313", "7"])])
def test_a_list_with_no_header_may_have_a_title_beside_each_item(file, text, items):
    for need in (None, "item_id"):
        assert read_ids(file(text), USUAL, need, items).to_dict("list") == {"item_id": ["313"]}


@pytest.mark.parametrize(
    ("text", "items", "meant"),
    [
        ("7,313", ["7", "313"], {"user_id": ["7"], "item_id": ["313"]}),
        ("7,999", ["7", "313"], {"user_id": ["7"], "item_id": ["999"]}),
        ("7,Some film", ["Some film"], {"user_id": ["7"], "item_id": ["Some film"]}),
        ("mug,recalled", ["mug"], {"item_id": ["mug"]}),
    ],
)
def test_the_models_items_show_which_column_of_a_list_holds_them(file, text, items, meant):
    assert read_ids(file(text), USUAL, items=pa.array(items)).to_dict("list") == meant


@pytest.mark.parametrize("text", ["", "\n \n", "\ufeff"])
def test_an_empty_file_denies_nothing_and_is_no_list_of_users(file, text):
    assert read_ids(file(text), USUAL).to_dict("list") == {"item_id": []}
    with pytest.raises(RecsysError, match="is empty"):
        read_ids(file(text), USUAL, need="user_id")
