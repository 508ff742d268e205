"""The server of MLflow's UI. Retrains do not go through it: they write to its database themselves."""

import os
import sys
from contextlib import AbstractContextManager

from recsys.deployments.services import Service, is_loopback, listen, service, url_of
from recsys.system import watchdog
from recsys.system.home import folder, home, tracking_uri

PASSWORD_VARIABLE = "MLFLOW_AUTH_ADMIN_PASSWORD"
SECRET_KEY_VARIABLE = "MLFLOW_FLASK_SERVER_SECRET_KEY"


def mlflow_server(host: str, port: int) -> AbstractContextManager[Service]:
    """Run the server for the length of the block. It asks for a password if the environment sets one."""
    listen(host, port, "mlflow_port").close()  # to name the setting if the port is taken
    url = url_of(host, port)
    arguments = [f"--host={host}", f"--port={port}", "--workers=1", f"--backend-store-uri={tracking_uri()}"]
    arguments += ["--no-serve-artifacts", f"--default-artifact-root={folder('artifacts').as_uri()}"]
    arguments += ["--uvicorn-opts=--no-access-log"]
    if os.environ.get(PASSWORD_VARIABLE):
        arguments += ["--app-name=basic-auth"]
    defaults = {
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # several more processes, for features that we do not use
        "MLFLOW_SERVER_ALLOWED_HOSTS": f"{url.removeprefix('http://')},localhost:{port}" if is_loopback(host) else "*",
        "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS": url,
    }
    environment = defaults | os.environ | {"RECSYS_HOME": str(home())}
    log = folder("logs") / "mlflow.log"
    return service("MLflow server", __name__, *arguments, log=log, env=environment, cwd=home())


if __name__ == "__main__":
    watchdog.exit_with_parent()
    from mlflow.cli import server

    from recsys.tracking.client import client

    client()  # makes or migrates the tables under our lock, and points them at this home
    server(sys.argv[1:])
