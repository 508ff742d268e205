"""`recsys up`: the Prefect server, MLflow's UI and the runner of the deployments, until Ctrl-C."""

import json
import os
import select
import signal
import subprocess
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from recsys.config import Config, Servers
from recsys.deployments import mlflow_server, prefect_server
from recsys.deployments.services import Service, address_file, is_loopback, service, url_of, watch
from recsys.errors import RecsysError
from recsys.system.home import configure_prefect, folder, has_proxy, home
from recsys.system.secrets import redact

TRAINING_VIEW = "/#/experiments?workflowType=machine_learning"  # MLflow opens on its GenAI pages otherwise


def up(config_path: Path | None = None, model: str | None = None) -> None:
    """Start the runner, and each server unless the environment names a shared one. Returns on SIGINT or SIGTERM.

    Raises:
        RecsysError: If a service cannot start or stops, or if `up` is already running for this home.
    """
    servers = Config.load(config_path, model=model).servers
    shared_prefect = os.environ.get("PREFECT_API_URL")
    shared_mlflow = os.environ.get("MLFLOW_TRACKING_URI")
    _require_passwords(servers, prefect=not shared_prefect, mlflow=not shared_mlflow)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    configure_prefect()
    with suppress(KeyboardInterrupt), _lock_home(), ExitStack() as stack:
        print("Starting…", flush=True)
        services = _start_servers(stack, servers, prefect=not shared_prefect, mlflow=not shared_mlflow)
        runner = stack.enter_context(_runner(config_path, model, shared=bool(shared_prefect)))
        report = _await_report(runner, services)
        api = os.environ["PREFECT_API_URL"]
        if not shared_prefect:
            address_file().write_text(api)
            stack.callback(address_file().unlink, missing_ok=True)
        no_proxy = f"no_proxy={urlsplit(api).hostname} " if has_proxy() and not shared_prefect else ""
        facts = {
            "Prefect": api.removesuffix("/api"),
            "MLflow": shared_mlflow or url_of(servers.host, servers.mlflow_port) + TRAINING_VIEW,
            **report["facts"],
            "Retrain now": f"{no_proxy}PREFECT_API_URL={api} prefect deployment run {report['deployment']}",
        }
        for label, fact in facts.items():
            print(f"  {label:<14}{redact(fact)}")
        print("Ready. Ctrl-C stops everything.", flush=True)
        watch([*services, runner])
    print("Stopped.")


def _require_passwords(servers: Servers, prefect: bool, mlflow: bool) -> None:
    variables = [prefect_server.PASSWORD_VARIABLE] if prefect else []
    variables += [mlflow_server.PASSWORD_VARIABLE, mlflow_server.SECRET_KEY_VARIABLE] if mlflow else []
    missing = [name for name in variables if not os.environ.get(name)]
    if missing and not is_loopback(servers.host):
        raise RecsysError(
            f"servers.host is {servers.host!r}, which other machines can reach, so the servers need passwords. "
            f"Set {', '.join(missing)} in the environment, or remove servers.host."
        )


def _lock_home() -> AbstractContextManager[object]:
    try:
        return FileLock(folder("locks") / "up.lock").acquire(timeout=0)
    except Timeout:
        raise RecsysError(f"`recsys up` is already running for {home()}. Stop that one first.") from None


def _start_servers(stack: ExitStack, servers: Servers, prefect: bool, mlflow: bool) -> list[Service]:
    """Start these servers side by side, and wait until they answer. They stop when the stack closes."""
    services, health_urls = [], []
    if prefect:
        services.append(stack.enter_context(prefect_server.prefect_server(servers.host, servers.prefect_port)))
        health_urls.append(f"{os.environ['PREFECT_API_URL']}/health")
    if mlflow:
        services.append(stack.enter_context(mlflow_server.mlflow_server(servers.host, servers.mlflow_port)))
        health_urls.append(f"{url_of(servers.host, servers.mlflow_port)}/health")
    watch(services, until=lambda: all(map(_is_healthy, health_urls)))
    return services


def _is_healthy(url: str) -> bool:
    parts = urlsplit(url)
    with suppress(OSError, HTTPException), closing(HTTPConnection(parts.netloc, timeout=2)) as connection:
        connection.request("GET", parts.path)
        return connection.getresponse().status == 200
    return False


def _runner(config_path: Path | None, model: str | None, shared: bool) -> AbstractContextManager[Service]:
    options = {"config_path": str(config_path.absolute()) if config_path else None, "model": model, "shared": shared}
    environment = os.environ | {"PYTHONSAFEPATH": "1"}  # so that no file in the user's folder shadows a package
    return service("runner", "recsys.deployments.runner", json.dumps(options), stdout=subprocess.PIPE, env=environment)


def _await_report(runner: Service, servers: list[Service]) -> dict[str, Any]:
    """Read the JSON line in which the runner says how its start went, and raise the error if it holds one."""
    output = runner.process.stdout
    assert output
    watch(servers, until=lambda: select.select([output], [], [], 0)[0])
    if not (line := output.readline()):
        watch([runner])  # it is ending, and this raises once it has
    report = json.loads(line)
    if "error" in report:
        raise RecsysError(report["error"])
    return report
