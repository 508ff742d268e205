"""`recsys up` as a user starts it, with real servers."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest
from prefect.settings import temporary_settings
from projects import COMMAND, EVENTS, Project
from servers import LOOPBACK, eventually, free_ports, running, save_webhook_block
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

PREFECT = Path(sys.executable).with_name("prefect")
PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"
CONFIG = """
members = ["baseline", "popular"]
alerts = ["custom-webhook/team"]
scoring.out = "lists.parquet"
servers = {{ prefect_port = {}, mlflow_port = {} }}

[schedule]  # the sixth field is the second
retrain = "* * * * * 0,15,30,45"
score = "* * * * * 1,16,31,46"
timezone = "Asia/Tokyo"
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A user's folder, in a terminal with nothing exported."""
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "RECSYS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@contextmanager
def up(project, log):
    """`recsys up`, from when it has published the address of its server, which is the last step of its start."""
    address = project.home / "prefect" / "api-url"
    stale = address.stat().st_mtime_ns if address.exists() else None  # a kill leaves the file behind
    with running([*COMMAND, "up"], log, lambda: address.stat().st_mtime_ns != stale) as process:
        yield process


def end(process, number):
    """Send a signal, see that no process is left, and give the exit status."""
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    process.wait(90)
    assert len(family) >= 3
    eventually(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in family), 20)
    return process.returncode


def flow_process(process):
    return next(
        one for one in psutil.Process(process.pid).children(recursive=True) if "prefect.engine" in one.cmdline()
    )


def refusal(*words):
    done = subprocess.run([*COMMAND, "up", *words], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return " ".join(done.stderr.split())


def runs(api, state):
    matching = {"flow_runs": {"state": {"type": {"any_": [state]}}}}
    return httpx.post(f"{api}/flow_runs/filter", json=matching, timeout=60).json()


def assert_only_own_pages_are_answered(prefect, mlflow):
    searches = [f"{prefect}/api/flows/filter", f"{mlflow}/ajax-api/2.0/mlflow/runs/search"]
    for server, search in zip((prefect, mlflow), searches, strict=True):
        callers = [{}, {"Origin": server}, {"Origin": "https://other.example"}, {"Host": "10.other.example"}]
        answers = [httpx.post(search, json={}, headers=headers, timeout=60).status_code for headers in callers]
        assert answers == [200, 200, 403, 403]
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"{prefect.replace('http', 'ws')}/api/events/out", origin="https://other.example")


@pytest.mark.retrain
@pytest.mark.timeout(720)
def test_a_run_by_its_bare_name_two_kills_and_a_schedule(folder, webhook):
    ports, log = free_ports(2), folder.folder / "up.log"
    prefect, mlflow = (f"http://{LOOPBACK}:{port}" for port in ports)
    api = f"{prefect}/api"
    folder.configure(CONFIG.format(*ports))
    shutil.copy(PYPROJECT, folder.folder)
    terminal = os.environ | {"HOME": str(folder.folder)}
    by_hand = [PREFECT, "deployment", "run", "retrain", "--param", f"data={folder.export()}"]

    with up(folder, log) as process:
        assert [one["schedules"] for one in httpx.post(f"{api}/deployments/filter", timeout=60).json()] == [[], []]
        assert_only_own_pages_are_answered(prefect, mlflow)
        assert "already running" in refusal()
        with temporary_settings({"PREFECT_API_URL": api}):
            save_webhook_block("team", webhook.url)
        for _ in range(2):
            subprocess.run(by_hand, check=True, env=terminal)
        assert len(eventually(lambda: runs(api, "RUNNING"), process=process)) == len(runs(api, "SCHEDULED")) == 1
        flow_process(process).kill()
        eventually(lambda: runs(api, "COMPLETED") or runs(api, "FAILED"), 400, process, every=1)
        assert [message["subject"] for message in webhook.received] == ["The retrain flow crashed"]
        assert folder.aliases == {"champion": 1}
        deployment = runs(api, "COMPLETED")[0]["deployment_id"]
        httpx.post(f"{api}/deployments/{deployment}/create_flow_run", json={}, timeout=60)
        (killed,) = eventually(lambda: runs(api, "PENDING") or runs(api, "RUNNING"), process=process)
        end(process, signal.SIGKILL)
    assert all(fact in log.read_text() for fact in (prefect, mlflow, "the sample is never scheduled", "Ready."))

    folder.export(EVENTS[:6300])
    with up(folder, log) as process:
        assert killed["id"] in [run["id"] for run in runs(api, "CRASHED")]
        assert "crashed" in webhook.received[1]["subject"]
        eventually(lambda: b"models:/recsys/2" in Path("lists.parquet").read_bytes(), 400, process, every=1)
        assert folder.aliases == {"champion": 2}
        eventually(lambda: sum(run["parameters"].get("scheduled", False) for run in runs(api, "COMPLETED")) >= 2)
        assert end(process, signal.SIGTERM) == 0
    assert all(fact in log.read_text() for fact in ("events.csv", "Asia/Tokyo", "Ready."))
    assert not (folder.home / "prefect" / "api-url").exists()


@pytest.mark.parametrize("setting", ["prefect_port", "mlflow_port"])
def test_a_busy_port_names_its_setting(folder, setting):
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        ports = dict(zip(("prefect_port", "mlflow_port"), free_ports(2), strict=True)) | {setting: port}
        folder.configure("\n".join(f"servers.{name} = {value}" for name, value in ports.items()))
        assert f"Port {port} is in use. Stop what uses it, or set `{setting}`" in refusal()


def test_listening_beyond_loopback_needs_every_password(folder, monkeypatch):
    folder.configure("servers.host = '0.0.0.0'")
    monkeypatch.setenv("PREFECT_SERVER_API_AUTH_STRING", "admin:long-enough-password")
    assert "Set MLFLOW_AUTH_ADMIN_PASSWORD, MLFLOW_FLASK_SERVER_SECRET_KEY in the environment" in refusal()
