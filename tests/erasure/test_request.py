import pytest

from recsys.data.settings import InputSettings
from recsys.erasure.forget import requested_ids
from recsys.errors import RecsysError


def requested(tmp_path, text, *named):
    (tmp_path / "users.csv").write_text(text)
    return requested_ids(list(named), str(tmp_path / "users.csv"), InputSettings()).to_pylist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ann\nbob\n", ["ann", "bob"]),
        ("asked,user_id\n2024-03-01,007\n2024-03-02,7.0\n", ["007", "7"]),
        ("user_id\n12|345\n12|346\n", ["12|345", "12|346"]),
    ],
)
def test_a_file_is_a_list_of_ids_or_a_table(tmp_path, text, expected):
    assert requested(tmp_path, text) == expected


def test_typed_ids_are_normalised_as_those_of_events_are(tmp_path):
    assert requested(tmp_path, "42\n", " 42 ", "42.0", "042", "") == ["42", "042"]


def test_lines_that_may_be_several_fields_are_refused(tmp_path):
    with pytest.raises(RecsysError, match="Nobody was forgotten"):
        requested(tmp_path, "12,345\n13,346\n")
