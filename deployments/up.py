"""`recsys up`: the Prefect server, MLflow's UI and the deployments, until Ctrl-C."""

import json
import os
import select
import signal
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from recsys.config import Config, Servers
from recsys.deployments import mlflow_server, prefect_server
from recsys.deployments.network import address_file, require_authentication, url_of
from recsys.deployments.services import Service, service, watch
from recsys.errors import RecsysError
from recsys.system.home import folder, has_proxy, home, settle_prefect
from recsys.system.secrets import redact

TRAINING_VIEW = "/#/experiments?workflowType=machine_learning"  # MLflow opens on its GenAI pages otherwise


def up(config_path: Path | None = None, model: str | None = None) -> None:
    servers = Config.load(config_path, model=model).servers
    shared_prefect, shared_mlflow = os.environ.get("PREFECT_API_URL"), os.environ.get("MLFLOW_TRACKING_URI")
    passwords = [] if shared_prefect else [prefect_server.PASSWORD]
    passwords += [] if shared_mlflow else [mlflow_server.PASSWORD, mlflow_server.SECRET_KEY]
    require_authentication(servers.host, *passwords)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    settle_prefect()
    with suppress(KeyboardInterrupt), _alone(), ExitStack() as stack:
        print("Starting…", flush=True)
        services = _start_servers(stack, servers, prefect=not shared_prefect, mlflow=not shared_mlflow)
        options = {"config_path": config_path and str(config_path.absolute()), "model": model}
        services.append(stack.enter_context(_runner(options | {"shared": bool(shared_prefect)})))
        report, api = _report(services), os.environ["PREFECT_API_URL"]
        if not shared_prefect:
            stack.enter_context(_published(api))
        addresses = {
            "Prefect": api.removesuffix("/api"),
            "MLflow": shared_mlflow or _mlflow_url(servers) + TRAINING_VIEW,
        }
        direct = f"no_proxy={urlsplit(api).hostname} " if has_proxy() and not shared_prefect else ""
        by_hand = {"Retrain now": f"{direct}PREFECT_API_URL={api} prefect deployment run {report['deployment']}"}
        for label, fact in (addresses | report["facts"] | by_hand).items():
            print(f"  {label:<14}{redact(fact)}")
        print("Ready. Ctrl-C stops everything.", flush=True)
        watch(services)
    print("Stopped.")


@contextmanager
def _alone() -> Iterator[None]:
    try:
        lock = FileLock(folder("locks") / "up.lock").acquire(timeout=0)
    except Timeout:
        raise RecsysError(f"`recsys up` is already running for {home()}. Stop that one first.") from None
    with lock:
        yield


def _start_servers(stack: ExitStack, servers: Servers, prefect: bool, mlflow: bool) -> list[Service]:
    services, checks = [], []
    if prefect:
        services.append(stack.enter_context(prefect_server.prefect_server(servers.host, servers.prefect_port)))
        checks.append(f"{os.environ['PREFECT_API_URL']}/health")
    if mlflow:
        services.append(stack.enter_context(mlflow_server.mlflow_server(servers)))
        checks.append(f"{_mlflow_url(servers)}/health")
    watch(services, until=lambda: all(map(_answers, checks)))
    return services


def _mlflow_url(servers: Servers) -> str:
    return url_of(servers.host, servers.mlflow_port)


def _answers(url: str) -> bool:
    parts = urlsplit(url)
    with suppress(OSError, HTTPException), closing(HTTPConnection(parts.netloc, timeout=2)) as connection:
        connection.request("GET", parts.path)
        return connection.getresponse().status == 200
    return False


def _runner(options: dict[str, Any]) -> AbstractContextManager[Service]:
    environment = os.environ | {"PYTHONSAFEPATH": "1"}  # so that no file in the user's folder shadows a package
    return service("runner", "recsys.deployments.runner", json.dumps(options), stdout=subprocess.PIPE, env=environment)


def _report(services: list[Service]) -> dict[str, Any]:
    runner = services[-1]
    output = runner.process.stdout
    assert output
    watch(services[:-1], until=lambda: select.select([output], [], [], 0)[0])
    if not (line := output.readline()):
        watch([runner])
    if "error" in (report := json.loads(line)):
        raise RecsysError(report["error"])
    return report


@contextmanager
def _published(api: str) -> Iterator[None]:
    address_file().write_text(api)
    try:
        yield
    finally:
        address_file().unlink(missing_ok=True)
