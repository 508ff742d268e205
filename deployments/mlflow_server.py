"""MLflow's UI, on the store that retrains write to directly."""

import os
import sys
from contextlib import AbstractContextManager

from recsys.config import Servers
from recsys.deployments.network import is_loopback, listen, url_of
from recsys.deployments.services import Service, service
from recsys.system import watchdog
from recsys.system.home import folder, home, tracking_uri

PASSWORD, SECRET_KEY = "MLFLOW_AUTH_ADMIN_PASSWORD", "MLFLOW_FLASK_SERVER_SECRET_KEY"


def mlflow_server(servers: Servers) -> AbstractContextManager[Service]:
    host, port = servers.host, servers.mlflow_port
    listen(host, port, "mlflow_port").close()
    url = url_of(host, port)
    arguments = [f"--host={host}", f"--port={port}", "--workers=1", f"--backend-store-uri={tracking_uri()}"]
    arguments += ["--no-serve-artifacts", f"--default-artifact-root={folder('artifacts').as_uri()}"]
    arguments.append("--uvicorn-opts=--no-access-log")
    if os.environ.get(PASSWORD):
        arguments.append("--app-name=basic-auth")
    defaults = {
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # several more processes, for features that we do not use
        "MLFLOW_SERVER_ALLOWED_HOSTS": f"{url.removeprefix('http://')},localhost:{port}" if is_loopback(host) else "*",
        "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS": url,
    }
    log = folder("logs") / "mlflow.log"
    environment = defaults | os.environ | {"RECSYS_HOME": str(home())}
    return service("MLflow server", __name__, *arguments, log=log, env=environment, cwd=home())


if __name__ == "__main__":
    watchdog.exit_with_parent()
    from mlflow.cli import server

    from recsys.tracking.client import client

    client()  # makes or migrates the tables under our lock, and points them at this home
    server(sys.argv[1:])
