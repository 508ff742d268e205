import json
import subprocess
import sys
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from packaging.requirements import Requirement
from shop import model_of, pairs, shop, shop_data

from recsys.tracking.loader import _is_installed
from recsys.tracking.packaging import package, python_of, unpack

HEAVY = {"prefect", "great_expectations", "surprise", "implicit", "lightgbm", "sklearn", "optuna", "duckdb"}

# Kernels run as plain Python, which spares compiling the bundled copy of them.
ELSEWHERE = """
import json, os, sys

os.environ.update(NUMBA_DISABLE_JIT="1", MLFLOW_DISABLE_TELEMETRY="true")
sys.dont_write_bytecode = True
sys.meta_path[:] = [finder for finder in sys.meta_path if "recsys" not in repr(finder)]
sys.modules.update(dict.fromkeys(json.loads(sys.argv[1])))
import mlflow.pyfunc

models = [mlflow.pyfunc.load_model(folder) for folder in sys.argv[2:]]
lists = [model.predict({"user_id": ["u9"]}, {"k": 3})["item_id"].tolist() for model in models]
rating = models[0].predict({"user_id": ["u9"], "item_id": ["i5"]})["prediction"].item()
print(json.dumps({"lists": lists, "rating": rating, "source": sys.modules["recsys"].__file__}))
"""

UNPACKED = """
import sys
from recsys.tracking.packaging import unpack

model = unpack(sys.argv[1])
model.predict(model.recommend(["u9"])), model.similar("i5"), model.explain("u9", "i5")
print(*sys.modules)
"""


def python(*arguments):
    done = subprocess.run([sys.executable, "-P", "-c", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    package(shop(), folder := tmp_path_factory.mktemp("packaged") / "model")
    return folder


def requirements(folder, **environment):
    listed = map(Requirement, (folder / "requirements.txt").read_text().splitlines())
    return {one.name: str(one.specifier) for one in listed if not one.marker or one.marker.evaluate(environment)}


def test_a_pin_that_an_older_python_cannot_install_gives_way_to_a_range_there(tmp_path, monkeypatch):
    (installed := tmp_path / "scipy-9.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: scipy\nVersion: 9.0\nRequires-Python: >=3.13\n")
    monkeypatch.syspath_prepend(tmp_path)
    package(shop(), model := tmp_path / "model")
    newer, older = (requirements(model, python_version=version) for version in ("3.13", "3.12"))
    assert (newer.pop("scipy"), older.pop("scipy")[:4]) == ("==9.0", ">=1.")
    assert newer == older
    assert python_of(model) == "{}.{}".format(*sys.version_info)


def test_requirements_are_pinned_and_only_what_scoring_imports(folder):
    pins = {name: specifier.removeprefix("==") for name, specifier in requirements(folder).items()}
    assert set(pins) - {"llvmlite"} == {"mlflow", "numba", "numpy", "pandas", "psutil", "pyarrow", "pydantic", "scipy"}
    assert pins["pandas"] == pd.__version__


def test_the_code_has_no_cache_and_nothing_of_the_pipeline(folder):
    assert {path.suffix for path in (folder / "code").rglob("*") if path.is_file()} == {".py"}
    assert not {"cli", "flows", "training", "validation", "report"} & {path.name for path in folder.glob("code/*/*/*")}


def test_the_project_that_it_is_run_in_stays_out_of_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "uv.lock", "pyproject.toml":
        Path(name).touch()
    package(shop(rated=False), Path("model"))
    assert not {"uv.lock", "pyproject.toml"} & {path.name for path in Path("model").iterdir()}
    model = mlflow.pyfunc.load_model("model")
    assert len(model.predict(model.input_example)) == 10
    with pytest.raises(mlflow.MlflowException, match="Leave out item_id"):
        model.predict(pairs(["u9"], ["i5"]))


def test_two_versions_score_from_the_bundled_code_without_the_project_or_unlisted_libraries(folder, tmp_path):
    other = model_of(shop_data(seed=1, rated=False), ["popular"])
    package(other, tmp_path / "other")
    found = json.loads(python(ELSEWHERE, json.dumps(list(HEAVY)), folder, tmp_path / "other"))
    assert Path(found["source"]).is_relative_to(folder)
    assert found["lists"] == [list(model.recommend(["u9"], 3)["item_id"]) for model in (shop(), other)]
    assert found["rating"] == pytest.approx(shop().predict(pairs(["u9"], ["i5"]))["prediction"].item(), abs=1e-4)


def test_an_installed_library_is_used_only_if_its_source_is_the_same(tmp_path):
    package(shop(), tmp_path / "model")
    bundle = tmp_path / "model/code/library/recsys"
    assert _is_installed(bundle)
    (bundle / "errors.py").write_text((bundle / "errors.py").read_text() + "\n")
    assert not _is_installed(bundle)


def test_unpacking_and_scoring_import_neither_mlflow_nor_what_trains(folder):
    assert not (HEAVY | {"mlflow"}) & set(python(UNPACKED, folder).split())
    pd.testing.assert_frame_equal(unpack(folder).recommend(), shop().recommend())
