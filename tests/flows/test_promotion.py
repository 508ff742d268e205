"""The gate, on the real flow."""

import numpy as np
import pytest
from planted import SEED
from projects import EVENTS

from recsys.config import Recipe, Resources
from recsys.data.read import read_dataset
from recsys.data.synthetic import sample
from recsys.errors import RecsysError
from recsys.members import build
from recsys.training.fitter import Fitter
from recsys.training.split import Split
from recsys.training.store import Store

FULL = ["svd", "ease", "popular"]
BASE = EVENTS[:6000]


def test_the_same_data_and_config_again_fit_nothing_and_add_no_version(retrained):
    project = retrained
    fits = len(project.runs("member"))
    again = project.retrain(project.export(BASE, "renamed.csv"))
    assert (again.outcome, len(project.registry.versions()), len(project.runs("member"))) == ("unchanged", 1, fits)


def test_ten_fresher_cuts_are_all_promoted_and_old_versions_are_deleted(project):
    project.configure("keep_versions = 1\n")
    project.retrain()
    project.registry.alias(project.registry.require(), "pinned")
    rows = len(BASE)
    for percent in (1, 5, 2, 4, 3, 1, 5, 2, 4, 3):
        rows += rows * percent // 100
        assert project.retrain(project.export(EVENTS[:rows])).outcome == "promoted"
    assert [version.number for version in project.registry.versions()] == [11, 10, 1]
    assert len(list(project.home.glob("artifacts/**/MLmodel"))) == 3
    assert 0 < project.runs("retrain")[0].data.metrics["live_rmse"] < 2


def test_better_settings_are_promoted_and_crippled_ones_become_the_challenger(project):
    project.retrain(project.export(sample()))
    assert project.retrain(members=FULL).outcome == "promoted"
    project.configure("resources.minutes = 0.0001")
    assert project.retrain(members=FULL).outcome == "refused"
    project.configure("")
    crippled = project.retrain(members=["baseline"])
    assert (crippled.outcome, project.aliases) == ("refused", {"champion": 2, "challenger": 4})
    assert project.retrain(members=["baseline"]).outcome == "unchanged"
    assert project.retrain(members=["baseline"], accept_change=True).outcome == "promoted"
    assert project.aliases == {"champion": 5}


def test_broken_exports_fail_and_name_what_changed(retrained):
    project = retrained
    exports = {
        "rating": BASE.assign(rating=np.random.default_rng(SEED).permutation(BASE.rating)),
        "scale": BASE.assign(rating=BASE.rating * 2),
        "events": BASE[::2],
        "users": BASE.assign(user_id=BASE.user_id + 10_000),
    }
    for changed, events in exports.items():
        with pytest.raises(RecsysError, match=f"(?s){changed}.*--accept-change.*--model"):
            project.retrain(project.export(events))
    assert [version.number for version in project.registry.versions()] == [1]
    assert project.retrain(model="other").version == 1
    assert project.retrain(accept_change=True).outcome == "promoted"


def test_a_refit_that_was_corrupted_is_refused(project):
    project.retrain(members=["svd"])
    project.export(EVENTS[:6200])
    store, svd = Store(str(project.home / "store")), build(project.registry.require().lineage().plan["methods"]["svd"])
    fitter = Fitter(Split(read_dataset("events.csv")[0]), Recipe(), Resources(), store)
    for fold in fitter.split.test, fitter.split.final:
        fitter.training(fold)
    before = set(store.local.iterdir())
    fitter.fit({"svd": (svd, [fitter.split.final])})
    (refit,) = set(store.local.iterdir()) - before
    for file in refit.glob("*.npy"):
        if (array := np.load(file)).ndim:
            np.save(file, np.random.default_rng(SEED).permutation(array))

    assert project.retrain(members=["svd"]).outcome == "refused"
    assert project.aliases["champion"] == 1


def test_a_rollback_holds_promotion_until_somebody_promotes(retrained):
    project = retrained
    with pytest.raises(RecsysError, match="no predecessor"):
        project.run("rollback")
    project.retrain(project.export(EVENTS[:6100]))
    assert "recsys recommend" in project.run("rollback").output
    assert "version 2 was rolled back" in project.run("status").output

    held = project.retrain(project.export(EVENTS[:6200]))
    assert "on hold" in held.headline
    assert project.aliases == {"champion": 1, "challenger": 3}
    project.run("promote", "challenger")
    assert (project.aliases, project.registry.hold()) == ({"champion": 3}, None)
    project.run("rollback")
    assert project.aliases == {"champion": 1}
    assert project.retrain(accept_change=True).outcome == "promoted"
    assert project.registry.hold() is None
