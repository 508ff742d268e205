from itertools import combinations

import mlflow
import pandas as pd
import pytest
from prefect.artifacts import Artifact
from projects import EVENTS

from recsys.errors import RecsysError
from recsys.system.home import tracking_uri
from recsys.system.machine import cores
from recsys.tracking.client import client


def test_a_retrain_tracks_each_member_and_registers_a_model_that_mlflow_loads(project):
    summary = project.retrain(members=["baseline", "svd", "rbm", "als", "popular"])

    (parent,), (blend,) = project.runs("retrain"), project.runs("blend")
    members = {run.info.run_name: run for run in project.runs("member")}
    assert set(members) == {"baseline", "svd", "rbm", "als", "popular"}
    assert {run.data.tags["mlflow.parentRunId"] for run in [*members.values(), blend]} == {parent.info.run_id}
    for run in (members["als"], blend):
        assert {"rmse", "mae", "ndcg_at_10", "fit_seconds", "peak_memory_mb"} <= set(run.data.metrics)
    rbm = members["rbm"]
    assert max(len(client().get_metric_history(rbm.info.run_id, name)) for name in rbm.data.metrics) > 1
    spans = [(run.info.start_time, run.info.end_time) for run in members.values()]
    assert cores() == 1 or any(a[0] < b[1] and b[0] < a[1] for a, b in combinations(spans, 2))
    assert {"fingerprint", "preset", "blend.rating.form"} <= set(parent.data.params)
    files = {file.path for file in client().list_artifacts(parent.info.run_id)}
    assert {"config.json", "validation.json", "blend.json", "report.html", "model"} <= files
    assert blend.data.metrics["rmse"] < members["baseline"].data.metrics["rmse"]
    assert summary.headline in Artifact.get("verdict").data
    assert project.aliases == {"champion": 1}

    project.export(EVENTS[6000:6050][["user_id", "item_id"]], "pairs.csv")
    project.run("predict", "pairs.csv", "--out", "answers.csv")
    mlflow.set_tracking_uri(tracking_uri())
    try:
        model = mlflow.pyfunc.load_model("models:/recsys@champion")
    finally:
        mlflow.set_tracking_uri(None)
    answers = model.predict(pd.read_csv("pairs.csv"))
    assert answers.prediction.tolist() == pytest.approx(pd.read_csv("answers.csv").prediction.tolist(), abs=1e-4)


def test_events_without_ratings_or_time_give_lists_and_no_predictions(project):
    project.export(EVENTS[["user_id", "item_id"]])
    summary = project.retrain(members=["svd", "ease", "popular"])
    assert summary.notes == ["svd is left out: it needs ratings."]
    assert summary.metrics["blend"]["ndcg_at_10"] > summary.metrics["trending"]["ndcg_at_10"]
    with pytest.raises(RecsysError, match="without ratings"):
        project.run("predict", "events.csv")


def test_twenty_rows_give_a_model(project):
    project.export(EVENTS[:20])
    assert project.retrain().outcome == "promoted"


@pytest.mark.parametrize(
    ("content", "members", "message"),
    [
        (None, None, "missing.csv"),
        ("user_id,item_id,rating\n", None, "no rows|empty|no events"),
        ("user_id,rating\n" + "1,5\n2,3\n" * 20, None, "item"),
        (EVENTS[:10].to_csv(index=False), None, "at least 20"),
        (EVENTS[:500].assign(rating=["abc", "4"] * 250).to_csv(index=False), None, "row 2: rating is not a number"),
        (EVENTS[:500].to_csv(index=False), ["sdv"], "no member called 'sdv'"),
    ],
    ids=["no file", "no rows", "no column", "few rows", "failed expectation", "mistyped member"],
)
def test_bad_input_is_named_and_leaves_the_registry_untouched(project, content, members, message):
    if content:
        (project.folder / "bad.csv").write_text(content)
    with pytest.raises(RecsysError, match=message):
        project.retrain("bad.csv" if content else "missing.csv", members)
    assert project.registry.versions() == []
    assert project.runs("retrain")[0].info.status == "FAILED"


def test_real_data_replaces_the_sample_and_a_bare_retrain_then_repeats_it(project):
    with pytest.raises(RecsysError, match="never retrained on a schedule"):
        project.retrain(None, scheduled=True)
    assert project.retrain(None).outcome == "promoted"
    assert project.retrain(members=["baseline"]).outcome == "promoted"
    with pytest.raises(RecsysError, match="learned from the sample"):
        project.run("rollback")
    project.export(EVENTS[:6200])
    project.retrain(None, members=None)
    lineage = project.registry.require().lineage()
    assert (lineage.source, list(lineage.plan["methods"])) == (str(project.folder / "events.csv"), ["baseline"])
    assert project.aliases == {"champion": 3}


def test_tuning_repairs_a_poor_setting_is_tracked_and_is_kept_by_later_retrains(project):
    project.configure("tuning_minutes = 0.3\n[member.svd]\nepochs = 2\nrank = 8\n")  # too few for the usual step size
    tuned = project.retrain(members=["svd"])
    errors = {run.info.run_name: run.data.metrics["validation_rmse"] for run in project.runs("trial")}
    found = project.registry.require().lineage().tuned["svd"]
    assert min(errors.values()) < errors["svd trial 1"]
    assert "rank" not in found

    project.configure("[member.svd]\nepochs = 2\nrank = 8\n")
    project.export(EVENTS[:6100])
    assert project.retrain(members=["svd"]).version == tuned.version + 1
    assert project.registry.require().lineage().plan["methods"]["svd"].items() >= found.items()
