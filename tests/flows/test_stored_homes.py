"""A home that an earlier release made still opens, gives its old answers and retrains.

homes/1.tar.xz is a folder in which the first release ran these commands, on generated ratings:

    recsys retrain events.csv --members baseline,svd,ease,popular
    recsys recommend --out lists.csv
    recsys predict pairs.csv --out ratings.csv
"""

import shutil
from pathlib import Path

import pandas as pd

ARCHIVE = Path(__file__).with_name("homes") / "1.tar.xz"


def test_a_home_of_the_first_release_gives_its_old_answers_and_retrains(project):
    shutil.unpack_archive(ARCHIVE, project.folder, filter="data")
    project.run("recommend", "--out", "new_lists.csv")
    project.run("predict", "pairs.csv", "--out", "new_ratings.csv")
    pd.testing.assert_frame_equal(pd.read_csv("new_ratings.csv"), pd.read_csv("ratings.csv"), atol=1e-3)
    lists, old = pd.read_csv("new_lists.csv"), pd.read_csv("lists.csv")
    pd.testing.assert_frame_equal(lists.drop(columns="item_id"), old.drop(columns="item_id"), atol=1e-3)
    assert (lists.item_id == old.item_id).mean() > 0.995  # another processor may round a near tie the other way

    summary = project.retrain("later.csv", members=["baseline", "svd", "ease", "popular"])
    assert (summary.outcome, summary.version) == ("promoted", 2)
    assert any("for the champion on the same earlier test" in line for line in summary.evidence)
    project.run("rollback")
    assert project.aliases["champion"] == 1
