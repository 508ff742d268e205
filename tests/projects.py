"""A user's folder, with real stores, and one Prefect server that all such tests share."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import psutil
import pytest
from planted import SEED

from recsys.data.synthetic import generate

EVENTS = generate(9000, users=250, items=150, seed=SEED + 1)
COMMAND = [sys.executable, "-P", "-m", "recsys.cli"]
SERVER = ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING", "PREFECT_HOME")


class Project:
    """A folder with a home in it. The methods act on the working folder, which the fixtures make this one."""

    def __init__(self, folder):
        from recsys.tracking.registry import Registry

        self.folder, self.home, self.registry = folder, folder / ".recsys", Registry("recsys")

    def export(self, events=EVENTS[:6000], name="events.csv"):
        events.to_csv(self.folder / name, index=False)
        return name

    def configure(self, text):
        (self.folder / "recsys.toml").write_text(text)

    def retrain(self, data="events.csv", members=("baseline", "popular"), **parameters):
        from recsys.flows.retrain import retrain

        return retrain(data, members=members and list(members), **parameters)

    def run(self, *words):
        """Run a command in this process."""
        from typer.testing import CliRunner

        from recsys.cli import app

        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)

    def start(self, *words):
        """Start a command as a user does. SIGINT is reset, because a shell's background job inherits it ignored."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        reset_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen([*COMMAND, *words], preexec_fn=reset_sigint, **streams)

    @property
    def aliases(self):
        return self.registry.aliases()

    def runs(self, kind):
        from recsys.tracking.client import client

        experiment = client().get_experiment_by_name("recsys").experiment_id
        return client().search_runs([experiment], f"tags.kind = '{kind}'")


def fitting(member, parent=None):
    """The child process that is fitting this member, if there is one."""
    for child in psutil.Process(parent).children(recursive=True):
        words = child.cmdline()
        if "recsys.training.child" in words and json.loads(words[-1])["member"] == member:
            return child
    return None


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    """A home with empty stores, and the variables that reach its Prefect server."""
    from recsys.deployments.prefect_server import prefect_api
    from recsys.tracking.client import client

    home, server = tmp_path_factory.mktemp("home"), prefect_api()
    with patch.dict(os.environ, RECSYS_HOME=str(home), PREFECT_HOME=str(home / "prefect")):
        server.__enter__()
        variables = {name: os.environ[name] for name in SERVER}
        client().search_experiments()
    yield home, variables
    server.__exit__(None, None, None)


@contextmanager
def open_project(folder, shared_home, monkeypatch, copy_of=None):
    """Work in a folder with events.csv, and a home that is empty or a copy of another."""
    from prefect.settings import temporary_settings

    empty_home, variables = shared_home
    project = Project(folder)
    if copy_of:
        shutil.copytree(copy_of, project.home)
    else:
        project.home.mkdir()
        shutil.copy(empty_home / "mlflow.db", project.home)
    project.export()
    monkeypatch.chdir(folder)
    for name, value in {**variables, "RECSYS_HOME": str(project.home)}.items():
        monkeypatch.setenv(name, value)
    with temporary_settings(variables):
        yield project


@pytest.fixture
def project(tmp_path, shared_home, monkeypatch):
    """A project with no model yet."""
    with open_project(tmp_path, shared_home, monkeypatch) as project:
        yield project


@pytest.fixture(scope="session")
def retrained_home(tmp_path_factory, shared_home):
    folder = tmp_path_factory.mktemp("retrained")
    with pytest.MonkeyPatch.context() as monkeypatch, open_project(folder, shared_home, monkeypatch) as project:
        project.retrain()
    return project.home


@pytest.fixture
def retrained(tmp_path, shared_home, retrained_home, monkeypatch):
    """A project as `project.retrain()` leaves it, copied. Version 1 names the original's events.csv as its source."""
    with open_project(tmp_path, shared_home, monkeypatch, copy_of=retrained_home) as project:
        yield project
