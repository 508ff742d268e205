"""Real servers on free loopback ports, for tests."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

LOOPBACK = "127.0.0.1"


def program(name):
    """A program's path. Without it a test is skipped, but not in CI, where a skip would hide a broken set-up."""
    folders = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return stop(f"{name} is not installed; `source .ci/programs` installs it")


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def eventually(attempt, seconds=180, process=None, every=0.25):
    """Repeat a call until it gives a true result, and return that. It gives up early if `process` ends."""
    deadline, failure = time.monotonic() + seconds, None
    while time.monotonic() < deadline and (process is None or process.poll() is None):
        try:
            if result := attempt():
                return result
        except Exception as error:
            failure = error
        time.sleep(every)
    raise TimeoutError(f"{attempt.__name__} never succeeded") from failure


@contextmanager
def running(command, log, ready, stop=signal.SIGTERM, **options):
    """Run a server, and enter the block once `ready()` holds. Its children end with it; a failure shows its log."""
    with Path(log).open("w") as output:
        process = subprocess.Popen(
            [str(word) for word in command], stdout=output, stderr=subprocess.STDOUT, start_new_session=True, **options
        )
    try:
        eventually(ready, process=process)
        yield process
    except Exception as error:
        error.add_note(f"{log}:\n{Path(log).read_text()[-6000:]}")
        raise
    finally:
        process.send_signal(stop)
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="session")
def postgres_url():
    """`postgresql://recsys:PASSWORD@127.0.0.1:PORT/postgres`, an empty database. The user may create others."""
    import psycopg

    initdb, postgres, (port,), password = program("initdb"), program("postgres"), free_ports(1), secrets.token_hex(8)
    url = f"postgresql://recsys:{password}@{LOOPBACK}:{port}/postgres"
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root

    def connects():
        psycopg.connect(url).close()
        return True

    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        folder = Path(name)
        (folder / "password").write_text(password)
        if owner:
            for path in (folder, folder / "password"):
                shutil.chown(path, **owner)
        create = [initdb, "-D", "data", "-U", "recsys", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8"]
        subprocess.run([*create, "--no-locale", "--no-sync"], cwd=folder, check=True, capture_output=True, **owner)
        serve = [postgres, "-D", "data", "-h", LOOPBACK, "-p", port, "-k", "", "-F"]
        with running(serve, folder / "log", connects, signal.SIGINT, cwd=folder, **owner):
            yield url


@pytest.fixture(scope="session")
def s3_bucket(tmp_path_factory):
    """`s3://bucket`, empty, on SeaweedFS. The AWS_* variables reach it for the rest of the session."""
    import boto3
    from botocore.config import Config

    weed, folder, secret = program("weed"), tmp_path_factory.mktemp("s3"), secrets.token_hex(8)
    keys = [{"accessKey": "recsys", "secretKey": secret}]
    identity = {"name": "recsys", "credentials": keys, "actions": ["Admin", "Read", "Write", "List", "Tagging"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    serve = [weed, "server", "-s3", "-dir=.", "-s3.config=s3.json", f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}"]
    serve += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256", "-volume.max=32"]
    serve += ["-volume.minFreeSpace=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    serve += [f"-{flag}={port}" for flag, port in ports.items()]

    def stores():
        client = boto3.Session().client("s3", config=Config(retries={"total_max_attempts": 1}))
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket="bucket")
        client.put_object(Bucket="bucket", Key="ready", Body=b"ready")
        return client.delete_object(Bucket="bucket", Key="ready")

    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ACCESS_KEY_ID", "recsys")
        patch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ENDPOINT_URL", f"http://{LOOPBACK}:{ports['s3.port']}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with running(serve, folder / "log", stores, signal.SIGKILL, cwd=folder):
            yield "s3://bucket"
    for part in ("s3", "master", "volume", "filer"):  # no flag moves these
        Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)


@pytest.fixture
def webhook():
    """A server with a `url`, whose `received` lists the JSON bodies posted to it. The path /broken answers 500."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(500 if self.path.startswith("/broken") else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer((LOOPBACK, 0), Handler) as server:
        server.url, server.received = f"http://{LOOPBACK}:{server.server_port}", []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def save_webhook_block(name, url):
    """Make `custom-webhook/NAME` on the current Prefect server."""
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    message = {"subject": "{{subject}}", "body": "{{body}}"}
    CustomWebhookNotificationBlock(name=name, url=url, json_data=message).save(name, overwrite=True)
    return f"custom-webhook/{name}"
