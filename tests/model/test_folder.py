import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from planted import training_of
from shop import USERS, pairs, shop, shop_data

from recsys.blending.fitted import FittedMembers
from recsys.blending.ranking.blend import RankingBlend
from recsys.errors import RecsysError
from recsys.model.recommender import Recommender


def answers(model):
    history = pairs("new", ["i5", "i9"])
    return [
        model.predict(pairs([*USERS, "new"], "i6"), history),
        model.recommend(history=history, where={"tags": "taste 1"}),
        model.similar(),
        model.explain("u9", "i13"),
    ]


@pytest.fixture
def folder(tmp_path):
    shop().save(tmp_path)
    return tmp_path


def test_two_loaded_versions_each_give_their_own_answers(tmp_path):
    for seed in 0, 1:
        replace(shop(seed), about={"seed": seed}).save(tmp_path / str(seed))
    loaded = [Recommender.load(tmp_path / str(seed)) for seed in (0, 1)]
    for seed, model in enumerate(loaded):
        assert model.about == {"seed": seed}
        for found, expected in zip(answers(model), answers(shop(seed)), strict=True):
            pd.testing.assert_frame_equal(found, expected)
    assert not loaded[0].recommend().equals(loaded[1].recommend())


def test_a_model_without_ratings_titles_or_members_is_stored(tmp_path):
    dataset = replace(shop_data(rated=False), titles=None, attributes=None)
    model = Recommender.assemble(
        dataset, FittedMembers(training_of(dataset), {}), None, RankingBlend.fit([], {}, 0), {}
    )
    model.save(tmp_path)
    pd.testing.assert_frame_equal(Recommender.load(tmp_path).recommend(), model.recommend())


def test_the_folder_holds_only_json_arrow_and_plain_numbers(folder):
    assert {path.suffix for path in folder.rglob("*") if path.is_file()} == {".json", ".arrow", ".npy"}
    assert {np.load(path, allow_pickle=False).dtype.kind for path in folder.rglob("*.npy")} <= set("biuf")


def test_neither_an_assembled_nor_a_loaded_model_derives_anything_as_it_serves(tmp_path):
    fitted = replace(shop().fitted, derived={})
    assembled = Recommender.assemble(shop_data(), fitted, shop().rating, shop().ranking, {})
    derived = set(fitted.derived)
    assert derived
    assembled.save(tmp_path)
    for model in assembled, Recommender.load(tmp_path):
        assert set(model.fitted.derived) == derived
        answers(model)
        assert set(model.fitted.derived) == derived


def test_a_newer_format_is_refused(folder):
    manifest = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps({"format": manifest["format"] + 1}))
    with pytest.raises(RecsysError, match="Upgrade recsys"):
        Recommender.load(folder)


@pytest.mark.parametrize("lost", ["model.json", "users.arrow", "attributes.arrow", "members/0/*.npy"])
def test_a_folder_that_lacks_a_file_is_refused(folder, lost):
    next(folder.glob(lost)).unlink()
    with pytest.raises(RecsysError, match="not a whole model"):
        Recommender.load(folder)


def test_a_model_is_never_written_over(folder):
    with pytest.raises(RecsysError, match="new or empty folder"):
        shop(1).save(folder)
