from datetime import timedelta

import pytest

from recsys.config import Config, alerts_in
from recsys.errors import RecsysError


@pytest.fixture
def written(tmp_path):
    def write(text):
        (path := tmp_path / "recsys.toml").write_text(text, "utf-8")
        return path

    return write


def test_flags_override_the_file_key_by_key(written):
    path = written("\ufeffpreset = 'fast'\nseed = 3\nscoring = { k = 5, where = { a = 'b' } }")
    config = Config.load(path, preset="best", seed=None, scoring={"k": 7, "where": {}})
    assert (config.preset, config.seed, config.scoring.k, config.scoring.where) == ("best", 3, 7, {"a": "b"})


def test_paths_start_from_the_file_and_urls_stay(written, tmp_path):
    config = Config.load(written("data = 'parts/*.csv'\nscoring.out = 's3://bucket/lists.csv'"))
    assert (config.data, config.scoring.out) == (str(tmp_path / "parts/*.csv"), "s3://bucket/lists.csv")


def test_the_test_size_is_a_share_or_a_duration(written):
    assert Config.load(written("test_size = '2 weeks'")).test_size == timedelta(days=14)
    assert Config.load(written("test_size = 0.2")).test_size == 0.2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prest = 'fast'", "Unknown setting `prest`.*Did you mean `preset`"),
        ("preset = 'quick'", "`preset`.*'fast', 'default' or 'best'"),
        ("test_size = 20", "`test_size`.*share"),
        ("test_size = 'soon'", "`test_size`.*share"),
        ("schedule.timezone = 'Paris'", "not a time zone"),
        ('model = "x\' or 1"', "`model`"),
        ("data = ", "not valid TOML"),
    ],
)
def test_a_bad_setting_is_named(written, text, message):
    with pytest.raises(RecsysError, match=message):
        Config.load(written(text))


def test_alerts_survive_a_mistake_elsewhere_in_the_file(written):
    assert alerts_in(written("alerts = ['slack-webhook/team']\nprest = 1")) == ["slack-webhook/team"]


def test_a_repeat_inherits_what_is_not_given_now():
    earlier = Config(data="/a.csv", members=["svd"], test_size="3 days", keep_versions=2).repeatable()
    repeat = Config(seed=1).repeating(earlier)
    assert (repeat.data, repeat.members, repeat.test_size, repeat.seed) == ("/a.csv", ["svd"], timedelta(days=3), 1)
    assert repeat.keep_versions is None
    both = Config(input={"exclude_users": ["7"]}).repeating({"input": {"exclude_items": ["POST"]}}).input
    assert (both.exclude_users, both.exclude_items) == (["7"], ["POST"])
    assert Config(preset="fast").repeating(earlier).members is None
