import shutil

import pytest
from shop import shop

from recsys.tracking.packaging import package
from recsys.tracking.registry import Registry
from recsys.tracking.runs import retrain_run

REGISTRY = Registry("recsys")


@pytest.fixture(scope="module")
def packaged(tmp_path_factory):
    package(shop(), model := tmp_path_factory.mktemp("packaged") / "model")
    return model


@pytest.fixture
def enter(tmp_path, shared_home, monkeypatch):
    """Make a folder the home. One that does not exist yet starts with an empty database."""

    def enter(name):
        if not (home := tmp_path / name).exists():
            home.mkdir(parents=True)
            shutil.copy(shared_home[0] / "mlflow.db", home)
        monkeypatch.setenv("RECSYS_HOME", str(home))
        return home

    monkeypatch.chdir(tmp_path)
    return enter


@pytest.fixture
def add_version(packaged):
    def add_version():
        with retrain_run("recsys") as run:
            run.tag(outcome="promoted")
            version = REGISTRY.register(run.id, run.upload_model(packaged), "", is_sample=False)
        REGISTRY.alias(version, "champion")
        return version

    return add_version
