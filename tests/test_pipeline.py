import pytest
from projects import EVENTS

import recsys


@pytest.mark.retrain
def test_a_frame_is_fitted_with_no_stores_and_the_same_seed_gives_the_same_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, again, other = (recsys.fit(EVENTS[:4000], members=["bpmf", "als"], seed=seed) for seed in (0, 0, 1))
    pairs = EVENTS[4000:4100]
    assert first.predict(pairs).equals(again.predict(pairs))
    assert first.recommend().equals(again.recommend())
    assert not first.predict(pairs).equals(other.predict(pairs))
    assert first.about["metrics"]["rmse"] < EVENTS.rating.std()
    assert list(tmp_path.iterdir()) == []


def test_settings_that_only_a_retrain_obeys_are_refused():
    with pytest.raises(recsys.RecsysError, match=r"no use for resources\.store, scoring\."):
        recsys.fit(EVENTS, scoring={"k": 5}, resources={"minutes": 1, "store": "elsewhere"})
