"""A real scheduler, and two workers that share only the store."""

import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context

import pandas as pd
from projects import fitting
from servers import LOOPBACK, eventually, free_ports, running

DASK = [sys.executable, "-m", "dask"]
MEMBERS = ["baseline", "svd", "ease", "popular"]


def accuracy(summary):
    return {name: (row.get("rmse"), row.get("ndcg_at_10")) for name, row in summary.metrics.items()}


def test_dask_gives_the_local_metrics_and_lists_and_survives_a_killed_worker(project, tmp_path_factory, s3_bucket):
    from distributed import Client

    from recsys.flows.score import score

    local = project.retrain(members=MEMBERS, model="local")
    score(model="local", out="local.csv")
    (port,) = free_ports(1)
    address = f"tcp://{LOOPBACK}:{port}"
    project.configure(f"[resources]\ndask = '{address}'\nstore = '{s3_bucket}/store'")

    def start(*words, ready=lambda: True):
        folder = tmp_path_factory.mktemp("dask")
        command = [*DASK, *words, "--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
        environment = os.environ | {"RECSYS_HOME": str(folder / "home")}
        return stack.enter_context(running(command, folder / "log", ready, cwd=folder, env=environment))

    def listens():
        with socket.create_connection((LOOPBACK, port)):
            return True

    def busy_worker():
        return next((worker for worker in workers for name in MEMBERS if fitting(name, worker.pid)), None)

    with ExitStack() as stack, ThreadPoolExecutor() as background:
        start("scheduler", "--port", port, ready=listens)
        workers = [start("worker", address, "--nthreads", 1, "--no-nanny") for _ in range(2)]
        with Client(address, set_as_default=False) as scheduler:
            scheduler.wait_for_workers(2, timeout=180)
        retrain = background.submit(copy_context().run, project.retrain, members=MEMBERS)
        victim = eventually(lambda: busy_worker() or retrain.done())
        assert victim in workers, retrain.result()
        victim.kill()
        spread = retrain.result()
        score(out="spread.csv")
    assert accuracy(spread) == accuracy(local)
    assert pd.read_csv("spread.csv").equals(pd.read_csv("local.csv"))
