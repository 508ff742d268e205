"""Users' own members."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
import surprise
from challengers import challenger_of
from planted import SEED, ask, planted, training_of
from projects import EVENTS

import recsys
from examples.precomputed_member import Precomputed
from examples.surprise_member import Surprise
from recsys import RecsysError
from recsys.config import Config, Recipe, Resources
from recsys.members import describe, method_class
from recsys.members.contract import Fitting, Rater
from recsys.members.custom import input_digests
from recsys.members.popular import Popular
from recsys.testing import START, MemberContract
from recsys.tracking.packaging import package, unpack
from recsys.training.fitter import Fitter
from recsys.training.jobs import run_in_process
from recsys.training.plan import Budget, fit_to_budget, requested_plan
from recsys.training.split import Split
from recsys.training.store import Store

MEMBER = """
import numpy as np
from recsys.members.contract import Rater

class Mean(Rater):
    notes: str = ""

    def fit(self, data, fitting):
        rated, mean = data.history.rated, data.rating_scale.mean
        counts = np.bincount(rated.item, minlength=data.n_items)
        return {"means": mean + np.bincount(rated.item, rated.rating - mean, data.n_items) / (counts + 1)}

    def predict(self, state, query, pairs):
        import HELPERS.offsets
        return (state["means"][pairs.item] + HELPERS.offsets.offset()).astype(np.float32)
"""
PAIRS = pd.DataFrame({"user_id": ["u1", "u2", "nobody"], "item_id": ["i1", "i7", "i3"]})


class Code:
    """A user's module and the package that it imports, in the working folder, under names that no other test has."""

    def __init__(self, folder):
        self.module, self.helpers = f"mine_{uuid4().hex}", f"helpers_{uuid4().hex}"
        self.folder, self.name = folder, f"{self.module}:Mean"
        (folder / self.helpers).mkdir()
        self.write()

    def write(self, member=MEMBER, offset=0):
        """Also forgets the modules, as a new process would."""
        (self.folder / f"{self.module}.py").write_text(member.replace("HELPERS", self.helpers))
        (self.folder / self.helpers / "__init__.py").write_text("from . import base")
        (self.folder / self.helpers / "base.py").write_text(f"OFFSET = {offset}")
        (self.folder / self.helpers / "offsets.py").write_text("from .base import OFFSET\noffset = lambda: OFFSET")
        for name in [name for name in sys.modules if name.startswith((self.module, self.helpers))]:
            del sys.modules[name]

    def remove(self):
        self.write()
        (self.folder / f"{self.module}.py").unlink()
        shutil.rmtree(self.folder / self.helpers)


@pytest.fixture
def code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return Code(tmp_path)


@pytest.fixture
def model(code):
    model = challenger_of(planted(), ["mine"], "random", methods={"mine": code.name}).refitted
    assert model.rating.members == ["mine"]
    return model


def fit_once(folder, method):
    """How the fit went, and whether it was done and not taken from the store."""
    jobs = []

    def runner(job):
        jobs.append(job)
        return run_in_process(job)

    fitter = Fitter(Split(planted()), Recipe(), Resources(), Store(str(folder / "store")), runner)
    return fitter.fit({"mine": (method, [fitter.split.test])})["mine"], bool(jobs)


def test_a_subclass_of_a_built_in_method_is_not_taken_for_it(code):
    Path("acme_shop").mkdir()
    Path("acme_shop/popular.py").write_text("from recsys.members import popular\nclass Popular(popular.Popular): ...")
    kind = method_class("acme_shop.popular:Popular")
    assert kind is not Popular
    assert describe(kind())["method"] == "acme_shop.popular:Popular"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "no module"),
        ("import nosuchlibrary", "failed with ModuleNotFoundError.*nosuchlibrary"),
        ("def (", "failed with SyntaxError"),
        ("Other = 1", r"is not in .*mine_\w+\.py"),
        ("class Mean: ...", "subclass of Rater or Ranker"),
        (MEMBER.partition("    def predict")[0], "does not define predict"),
    ],
)
def test_a_method_that_cannot_be_imported_says_why(code, source, message):
    if source:
        code.write(source)
    else:
        code.remove()
    with pytest.raises(RecsysError, match=message):
        method_class(code.name)


def test_a_fit_is_cached_by_the_members_code_and_files_but_not_by_its_comments(code, tmp_path):
    def is_fitted():
        return fit_once(tmp_path, method_class(code.name)(notes="notes.txt"))[1]

    Path("notes.txt").write_text("one")
    assert (is_fitted(), is_fitted()) == (True, False)
    code.write(f"# A comment.\n{MEMBER}")
    assert not is_fitted()
    code.write(MEMBER.replace("counts + 1", "counts + 2"))
    assert is_fitted()
    code.write(offset=1)
    assert is_fitted()
    Path("notes.txt").write_text("two")
    assert (is_fitted(), is_fitted()) == (True, False)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('return {"means"', 'return {"model": self, "means"', "numeric NumPy arrays.*'model'"),
        ('return {"means"', 'return {"../up": counts, "means"', "plain names"),
        ('return {"means"', 'return {"tastes": np.ones(data.n_users), "means"', "`tastes`.*`user_arrays`"),
        ("[pairs.item]", "[:-1][pairs.item]", "IndexError"),
        ("[pairs.item]", "[pairs.item, None]", "`predict` must return a finite array of shape"),
        ("[pairs.item]", "[pairs.item] + np.where(pairs.item == 7, np.nan, 0)", "`predict` must return a finite array"),
        ('return {"means"', 'return {"x.shape": np.array([data.n_users, 1]), "means"', "`x`.*`take_users`"),
    ],
)
def test_a_mistake_in_a_member_fails_its_own_fit(code, tmp_path, old, new, message):
    code.write(MEMBER.replace(old, new))
    fit, _ = fit_once(tmp_path, method_class(code.name)())
    assert fit.stats is None
    assert re.search(message, fit.outcome.error)


def test_a_model_runs_its_copy_of_the_code_only_if_it_is_trusted(code, model):
    expected = model.predict(PAIRS)
    model.save("saved")
    assert recsys.Recommender.load("saved").predict(PAIRS).equals(expected)
    for change in lambda: code.write(offset=1), lambda: code.write(offset="("), code.remove:
        change()
        with pytest.raises(RecsysError, match=r"not installed.*trust=True"):
            recsys.Recommender.load("saved")
        trusted = recsys.Recommender.load("saved", trust=True)
        assert trusted.predict(PAIRS).equals(expected)
    trusted.save("again")
    assert recsys.Recommender.load("again", trust=True).predict(PAIRS).equals(expected)


@pytest.mark.parametrize("module", ["saved", "saved.marker", "saved./tmp", "saved.linked", "bystander"])
def test_a_manifest_cannot_have_a_module_of_its_choice_imported(code, model, module):
    model.save("saved")
    manifest = json.loads(Path("saved/model.json").read_text())
    manifest["members"][0][1]["method"] = f"{module}:Mean"
    manifest["files"] = {}
    Path("saved/model.json").write_text(json.dumps(manifest))
    shutil.rmtree(copy := Path("saved/members/0/code"))
    for file in {"saved/__init__.py", module.replace("./", "/").replace(".", "/") + ".py"} - {"saved.py"}:
        for path in [Path(file), copy / file] if file.startswith("saved") else [Path(file)]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("open('ran', 'w').close()")
    Path("saved/linked").symlink_to(code.folder / code.helpers)
    with pytest.raises(RecsysError, match="not installed"):
        recsys.Recommender.load("saved")
    assert not Path("ran").exists()


def test_a_model_may_be_saved_under_its_modules_name(code, model):
    model.save(code.module)
    code.write()
    assert recsys.Recommender.load(code.module).predict(PAIRS).equals(model.predict(PAIRS))


def test_a_module_that_was_edited_after_it_was_imported_is_refused(code):
    kind = method_class(code.name)
    os.utime(f"{code.module}.py", (kind.defined_at + 1e-4,) * 2)
    with pytest.raises(RecsysError, match="has changed since"):
        describe(kind())


def test_two_classes_from_one_function_stay_apart():
    def make():
        return type("Same", (Popular,), {"__qualname__": "make.<locals>.Same", "__module__": __name__})

    kinds = [make(), make()]
    assert [method_class(describe(kind())["method"]) for kind in kinds] == kinds


def test_a_password_in_a_setting_and_a_mistake_in_the_cost_are_refused_by_name(code):
    code.write(MEMBER + "    def cost(self, shape): return shape.evnets")
    shape = training_of(planted()).shape
    for notes, message in ("postgresql://ann:hunter2@db/shop", "mine holds a password"), ("", "Planning mine.*evnets"):
        recipe = Recipe(members=["mine"], member={"mine": {"method": code.name, "notes": notes}})
        with pytest.raises(RecsysError, match=message):
            fit_to_budget(requested_plan(recipe, shape, "time", {}), shape, Budget(2**40, 100))


def test_a_folder_of_scores_is_found_from_the_configs_folder_and_its_files_count(code):
    Path("shop/scores.d").mkdir(parents=True)
    Path("shop/recsys.toml").write_text('[member.old]\nmethod = "module:Class"\nfile = "scores.d"\nscale = "0.5"')
    settings = Config.load("shop/recsys.toml").member["old"]
    assert settings == {"method": "module:Class", "file": str(code.folder / "shop/scores.d"), "scale": "0.5"}
    digests = []
    for content in "one", "two", "one":
        Path("shop/scores.d/part").write_text(content)
        digests.append(input_digests(Precomputed(file=settings["file"])))
    assert digests[0] == digests[2] != digests[1]


def test_another_registry_than_the_homes_is_trusted_only_when_the_user_says_so(code, model, monkeypatch):
    model.save("version/data/recommender")
    code.remove()
    assert unpack("version").rating.members == ["mine"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///team.db")
    with pytest.raises(RecsysError, match="RECSYS_TRUST_REGISTRY"):
        unpack("version")
    monkeypatch.setenv("RECSYS_TRUST_REGISTRY", "1")
    assert unpack("version").rating.members == ["mine"]


def test_the_package_requires_what_the_member_imports_at_the_top(code):
    code.write(
        "try: import yaml\nfinally: ...\nimport recsys.data.synthetic\n"
        + MEMBER.replace("        rated, ", "        import optuna; rated, ")
    )
    package(challenger_of(planted(), ["mine"], "random", methods={"mine": code.name}).refitted, Path("packaged"))
    required = Path("packaged/requirements.txt").read_text().lower()
    assert ("pyyaml==" in required, "optuna" in required) == (True, False)
    assert Path("packaged/code/library/recsys/data/synthetic.py").exists()


@pytest.mark.retrain
def test_python_takes_instances_even_of_a_class_that_has_no_module(tmp_path):
    class Mean(Rater):
        offset: float = 0

        def fit(self, data, fitting):
            return {"mean": np.array(data.rating_scale.mean + self.offset)}

        def predict(self, state, query, pairs):
            return np.full(len(pairs), state["mean"])

    events = EVENTS[:3000]
    tables = {"nmf": Surprise(), "high": {"method": Mean(), "offset": 1}}
    model = recsys.fit(events, members=[Mean(), Mean(offset=0.5), "high", "nmf", "popular"], member=tables)
    errors = {name: row["rmse"] for name, row in model.about["members"].items() if "rmse" in row}
    assert errors["mean"] < errors["high"]
    assert ({"mean_2", "nmf"} <= errors.keys(), model.about["notes"]) == (True, {})
    model.save(tmp_path / "saved")
    assert recsys.Recommender.load(tmp_path / "saved").predict(events[:9]).equals(model.predict(events[:9]))


def test_a_member_is_retrained_served_and_erased_from_after_its_code_has_changed(project, code):
    project.configure(f'[member.mine]\nmethod = "{code.name}"')
    first = project.retrain(members=["mine", "popular"])
    assert "mine" in first.members
    assert project.retrain(members=["mine", "popular"]).outcome == "unchanged"
    pairs = project.export(EVENTS[["user_id", "item_id"]][:5], "pairs.csv")
    project.run("predict", pairs, "--out", "before.csv")

    code.write(offset=2)
    assert project.retrain(members=["mine", "popular"]).version == 2
    code.remove()
    project.run("forget", str(EVENTS.user_id[~EVENTS.user_id.isin(EVENTS.user_id[:5])].iloc[0]))
    project.run("predict", pairs, "--version", "1", "--out", "after.csv")
    expected = pd.read_csv("before.csv")["prediction"]
    assert pd.read_csv("after.csv")["prediction"].equals(expected)

    project.run("export", "exported", "--version", "1")
    served = "import mlflow, pandas; print(mlflow.pyfunc.load_model('exported').predict(pandas.read_csv('pairs.csv'))"
    done = subprocess.run([sys.executable, "-c", f"{served}.prediction.tolist())"], capture_output=True, text=True)
    assert json.loads(done.stdout or "null") == pytest.approx(expected.tolist(), abs=1e-3), done.stderr


class TestSurpriseExample(MemberContract):
    seed = SEED

    @pytest.fixture(scope="class", params=["NMF", "SlopeOne"])
    @classmethod
    def subject(cls, request):
        return Surprise(algorithm=request.param)


@pytest.mark.parametrize("algorithm", ["NMF", "SlopeOne", "CoClustering", "SVD", "SVDpp", "BaselineOnly"])
def test_the_surprise_example_predicts_what_surprise_does(algorithm):
    dataset = planted(users=30, items=16, each=8)
    data, method = training_of(dataset, dataset.events.user != 3), Surprise(algorithm=algorithm)
    rated, shift = data.history.rated, 1 - data.scale.low
    frame = pd.DataFrame({"user": rated.user, "item": rated.item, "rating": rated.rating.astype(float) + shift})
    np.random.seed(SEED)  # noqa: NPY002
    peer = getattr(surprise, algorithm)().fit(
        surprise.Dataset.load_from_df(frame, surprise.Reader()).build_full_trainset()
    )
    users, items = np.indices((data.n_users, data.n_items)).reshape(2, -1)
    expected = [peer.predict(user, item, clip=False).est - shift for user, item in zip(users, items, strict=True)]
    found = method.predict(method.fit(data, Fitting(SEED)), *ask(data, users, items))
    np.testing.assert_allclose(found, expected, atol=1e-5)


class TestPrecomputedExample(MemberContract):
    seed = SEED

    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, tmp_path_factory):
        """The planted tastes, and a later batch that contradicts them, which no fold may use."""
        user, item = np.indices((800, 80)).reshape(2, -1)
        liked = user % 4 == item % 4
        scores = pd.DataFrame({"user_id": [f"u{n}" for n in user], "item_id": [f"i{n}" for n in item], "score": 1.0})
        scores["as_of"] = pd.to_datetime(np.where(liked, START, 2 * START), unit="s")
        scores.to_parquet(file := tmp_path_factory.mktemp("scores") / "scores.parquet")
        return Precomputed(file=file)
