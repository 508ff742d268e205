import socket
import sqlite3
import threading

import pytest
from servers import LOOPBACK

from recsys.data.read import read_dataset
from recsys.errors import RecsysError
from recsys.flows import inputs
from recsys.flows.tasks import is_transient
from recsys.tracking.runs import Run


def failure_of(source):
    with pytest.raises(RecsysError) as failure:
        read_dataset(source)
    return failure.value


@pytest.fixture
def dropped_connection():
    """The error of reading from a database server that hangs up."""
    with socket.create_server((LOOPBACK, 0)) as server:
        threading.Thread(target=lambda: server.accept()[0].close(), daemon=True).start()
        return failure_of(f"postgresql://shop@{LOOPBACK}:{server.getsockname()[1]}/shop?sslmode=disable#events")


def test_only_a_lost_connection_is_worth_another_try(dropped_connection, tmp_path):
    sqlite3.connect(tmp_path / "shop.db").execute("CREATE TABLE other (x)").connection.close()
    assert is_transient(dropped_connection)
    assert not is_transient(failure_of(f"sqlite:///{tmp_path}/shop.db#events"))
    assert not is_transient(failure_of(str(tmp_path / "missing.csv")))


def test_a_night_survives_a_connection_that_drops_while_reading_and_uploading(project, monkeypatch, dropped_connection):
    pending = {"read_dataset": dropped_connection, "upload_model": ConnectionResetError()}

    def fail_once(owner, name):
        work = getattr(owner, name)

        def flaky(*arguments):
            if name in pending:
                raise pending.pop(name)
            return work(*arguments)

        monkeypatch.setattr(owner, name, flaky)

    fail_once(inputs, "read_dataset")
    fail_once(Run, "upload_model")
    assert (project.retrain().outcome, pending) == ("promoted", {})
    assert len(project.registry.versions()) == 1
