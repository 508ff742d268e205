import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from recsys.errors import RecsysError
from recsys.system.secrets import HOLDS_PASSWORD, expand, redact, scrub


@pytest.mark.parametrize("password", ["hunter2", "p@ss/w#rd:1", "two words", "a%40b", "123"])
def test_a_password_is_masked_wherever_the_url_stands(password):
    assert (
        redact(f"Cannot open postgresql://ann:{password}@db:5432/shop.")
        == "Cannot open postgresql://ann:***@db:5432/shop."
    )


@pytest.mark.parametrize("name", ["password", "PWD", "X-Amz-Signature", "access_token", "secret_key"])
def test_a_secret_parameter_is_masked(name):
    assert redact(f"db://host/shop?{name}=hunter2&a=1") == f"db://host/shop?{name}=***&a=1"


@pytest.mark.parametrize(
    "source",
    [
        "/data/a@b.csv",
        "s3://bucket/a:b@c.csv",
        "postgresql://ann@db/shop",
        "postgresql://ann:${PW}@db/shop#SELECT * FROM t WHERE mail LIKE '%@x'",
        "postgresql://db:5432/shop#SELECT * FROM t WHERE mail LIKE '%@x'",
    ],
)
def test_a_source_with_no_secret_is_unchanged(source):
    assert redact(source) == source


def test_a_variable_is_escaped_only_as_a_password(monkeypatch):
    monkeypatch.setenv("PW", "p@ss/1")
    monkeypatch.setenv("URL", "db://ann:x@host/shop")
    assert expand("db://ann:${PW}@host") == "db://ann:p%40ss%2F1@host"
    assert expand("${URL}") == "db://ann:x@host/shop"


def test_a_variable_that_is_not_set_is_named():
    with pytest.raises(RecsysError, match="environment variable RECSYS_TEST_UNSET"):
        expand("db://ann:${RECSYS_TEST_UNSET}@host")


def test_a_drivers_message_loses_the_password_in_either_form():
    assert scrub("tried p@ss, then p%40ss", "db://ann:p%40ss@host") == "tried ***, then ***"


@given(st.lists(st.sampled_from(["db://ann:", "${PW}", "@", "x", "5432", "/", " ", "&", "?Password="])).map("".join))
@example("db://ann:${PW}@host/x?password=${PW}&a=b@c")
@example("db://host?password=${PW}x")
def test_the_pattern_for_other_programs_finds_what_is_masked(text):
    assert bool(re.search(HOLDS_PASSWORD, text)) == (redact(text) != text)
