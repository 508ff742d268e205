import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.data.schema.interpret import excluding
from recsys.erasure.forgotten import Forgotten
from recsys.erasure.mentions import Mentions

USER_CHECK = "Expected: column values to match regex: column=user_id, regex=^u (ours)."


def scrubbed(text, *ids):
    return Mentions(excluding(list(ids)), ids).scrub(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("user ann@x.org failed.", "user [forgotten] failed."),
        ("'ann@x.org', 'jo.ann@x.org', 'ann@x.org.uk'", "'[forgotten]', 'jo.ann@x.org', 'ann@x.org.uk'"),
        (r"Failed('first\nann@x.org')", r"Failed('first\n[forgotten]')"),
        ("<td>O&#39;Brien &amp; Zoë</td>", "<td>[forgotten]</td>"),
        (json.dumps({"message": "of O'Brien & Zoë", "n": 1}), '{"message": "of [forgotten]", "n": 1}'),
    ],
)
def test_a_distinctive_id_is_removed_wherever_it_stands_whole(text, expected):
    assert scrubbed(text, "ann@x.org", "O'Brien & Zoë") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            f"7 of 70 rows fail (row 7: 17; row 8: 7; row 9: 7). {USER_CHECK}",
            f"7 of 70 rows fail (row 7: 17; row 8: [forgotten]; row 9: [forgotten]). {USER_CHECK}",
        ),
        (
            "Only 7 of the 70 ids in id of a.csv are users of the events. The file has the like of 07, 7, 70, and the "
            "events of 7, 77. Check for lost leading zeros",
            "Only 7 of the 70 ids in id of a.csv are users of the events. The file has the like of 07, [forgotten], "
            "70, and the events of [forgotten], 77. Check for lost leading zeros",
        ),
        (
            '{"description": "In set: column=user_id, value_set=[\'7\', \'8\']", "observed": "1 fail (row 7: 7)"}',
            "{\"description\": \"In set: column=user_id, value_set=['[forgotten]', '8']\", "
            '"observed": "1 fail (row 7: [forgotten])"}',
        ),
        (
            "<article><h3>User <bdi>7</bdi></h3>Heat</article><article><h3>User <bdi>8</bdi></h3>7</article>",
            "<article><h3>User <bdi>8</bdi></h3>7</article>",
        ),
    ],
)
def test_a_short_id_is_removed_from_passages_that_list_users(text, expected):
    assert scrubbed(text, "7") == expected


@pytest.mark.parametrize(
    "text",
    [
        "Version 7 is the champion, promoted on 2024-03-07 with an RMSE of 0.7",
        f"1 of 70 rows fail (row 3: 7). Expected: column=rating, max_value=5.\n1 fail (row 3: 8). {USER_CHECK}",
        "are items of the events. The file has the like of 7, 8, and the events of 9. Check for",
        '{"outcome":  "promoted", "version": "7"}',
    ],
)
def test_an_id_that_may_mean_something_else_damages_no_other_text(text):
    assert scrubbed(text, "7", "champion", "promoted", "2024-03-07") == text


@given(st.text(max_size=20), st.text(max_size=60))
def test_json_stays_json_and_loses_the_id(middle, other):
    user = f"user-{middle}-4711"
    result = json.loads(scrubbed(json.dumps({"message": f"{other} ({user})"}), user))
    assert result["message"].endswith(" ([forgotten])")


def test_exclusions_in_an_old_config_are_hashed_and_still_exclude(tmp_path, monkeypatch):
    monkeypatch.setenv("RECSYS_HOME", str(tmp_path))
    config = json.loads(scrubbed('{"input": {"exclude_users": ["7", "8"], "exclude_items": ["7"]}}', "7"))["input"]
    assert config["exclude_items"] == ["7"]
    assert not {"7", "8"} & set(config["exclude_users"])
    held = Forgotten.load().including(config["exclude_users"]).holds(pa.array(["7", "8", "9"]))
    assert held.tolist() == [True, True, False]
