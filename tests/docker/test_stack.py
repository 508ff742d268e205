"""The compose file, and its services' own commands and variables run outside containers."""

import json
import os
import re
import secrets
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pandas as pd
import pytest
from projects import EVENTS
from servers import LOOPBACK, free_ports, program, running

DOCKER = Path(__file__).parents[2] / "docker"
PASSWORDS = ("POSTGRES_PASSWORD", "S3_SECRET_KEY", "MLFLOW_PASSWORD", "MLFLOW_SECRET_KEY", "PREFECT_PASSWORD")
GIVEN = {name: secrets.token_hex(12) for name in PASSWORDS}
HOSTS = (("@", "postgres"), ("//", "mlflow"), ("//", "prefect"))


def compose(**variables):
    command = [program("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    environment = {"RECSYS_PROJECT": "/project", **variables}
    return subprocess.run(command, cwd=DOCKER, env=environment, capture_output=True, text=True)


def services(**variables):
    done = compose(**GIVEN | variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("name", PASSWORDS)
def test_the_stack_refuses_to_start_without_a_password(name):
    done = compose(**GIVEN | {name: ""})
    assert done.returncode
    assert name in done.stderr


def test_no_password_is_built_in():
    variables = [pair for service in services().values() for pair in service["environment"].items()]
    values = [value for name, value in variables if any(word in name for word in ("PASSWORD", "SECRET", "AUTH_STRING"))]
    assert {value.removeprefix("admin:") for value in values} == set(GIVEN.values())


def test_ports_are_on_loopback_and_lasting_services_are_watched():
    stack = services()
    assert {port["host_ip"] for service in stack.values() for port in service.get("ports", [])} == {LOOPBACK}
    assert [name for name, service in stack.items() if "healthcheck" not in service] == ["provision"]
    assert all(stack[name]["volumes"][0]["type"] == "volume" for name in ("postgres", "s3", "worker"))


def on_this_machine(postgres_url, folder):
    """The services, with the containers' addresses and paths turned into local ones."""
    database, (mlflow, prefect, worker) = urlsplit(postgres_url), free_ports(3)
    text = json.dumps(services(POSTGRES_PASSWORD=database.password, S3_SECRET_KEY=os.environ["AWS_SECRET_ACCESS_KEY"]))
    changes = {"0.0.0.0": LOOPBACK, "/opt/stack": DOCKER, "/state": folder}
    changes |= {"http://s3:8333": os.environ["AWS_ENDPOINT_URL"], '"PGHOST": "postgres"': f'"PGHOST": "{LOOPBACK}"'}
    changes |= {f"{before}{host}:": f"{before}{LOOPBACK}:" for before, host in HOSTS}
    for old, new in changes.items():
        text = text.replace(old, str(new))
    ports = {"5432": database.port, "5000": mlflow, "4200": prefect, "8080": worker}
    return json.loads(re.sub(rf'(?<=[:="])({"|".join(ports)})\b', lambda found: str(ports[found[0]]), text))


@pytest.mark.timeout(660)
def test_a_retrain_and_its_lists_go_through_authenticated_servers_postgres_and_s3(postgres_url, s3_bucket, tmp_path):
    import boto3

    stack = on_this_machine(postgres_url, tmp_path)
    EVENTS[:6000].to_csv(tmp_path / "events.csv", index=False)
    config = "data = 'events.csv'\nmembers = ['baseline', 'popular']\nscoring.out = 's3://recsys/lists.parquet'"
    (tmp_path / "recsys.toml").write_text(config)

    def inside(name):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        own = {"PATH": path, "RECSYS_HOME": str(tmp_path / name), "PREFECT_HOME": str(tmp_path / f"{name}-prefect")}
        return {"env": os.environ | own | stack[name]["environment"], "cwd": tmp_path}

    def run(name, *command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **inside(name)).stdout

    def start(name):
        def healthy():
            return run(name, *stack[name]["healthcheck"]["test"][1:]) == ""

        started.enter_context(running(stack[name]["command"], tmp_path / f"{name}.log", healthy, **inside(name)))

    for _ in range(2):
        run("provision", *stack["provision"]["command"])
    with ExitStack() as started:
        for name in ("mlflow", "prefect", "worker"):
            start(name)
        addresses = stack["worker"]["environment"]
        assert httpx.post(f"{addresses['PREFECT_API_URL']}/flows/filter").status_code == 401
        assert (
            httpx.get(f"{addresses['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/registered-models/search").status_code == 401
        )
        for flow in ("retrain", "score"):
            run("worker", "prefect", "deployment", "run", f"{flow}/{flow}", "--watch", "--watch-interval", "1")
        assert json.loads(run("worker", "recsys", "status", "--json"))["champion"]["version"] == 1
        assert "Erased 1 user " in run("worker", "recsys", "forget", forgotten := str(EVENTS.user_id[0]))
        run("worker", "recsys", "recommend", "--out", "s3://recsys/after.parquet")

    stored = [entry["Key"] for entry in boto3.Session().client("s3").list_objects_v2(Bucket="recsys")["Contents"]]
    assert any(key.endswith("model/MLmodel") for key in stored)
    lists = pd.read_parquet("s3://recsys/lists.parquet", storage_options={"skip_instance_cache": True})
    assert lists.user_id.nunique() == EVENTS[:6000].user_id.nunique()
    after = pd.read_parquet("s3://recsys/after.parquet", storage_options={"skip_instance_cache": True})
    assert set(lists.user_id) - set(after.user_id) == {forgotten}
    assert not (tmp_path / "worker" / "mlflow.db").exists()
