"""SeaweedFS's S3 server on loopback, with one empty bucket."""

import contextlib
import random
import socket
import tempfile
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions
import botocore.session

from simkit.adapters.aws import NO_AWS_FILES
from tests.live.programs import program, running, wait_until

BUCKET, KEY_ID, SECRET = "weights", "live-key-id", "live-secret-7c41e9"
_GRPC_OFFSET = 10_000  # Each of its ports has a twin this much higher.


def _free_ports(count):
    """Below the range that the system hands out, so that no client takes one meanwhile."""
    ports = []
    for port in random.sample(range(11_000, 21_000), 1000):
        with contextlib.suppress(OSError):
            for twin in (port, port + _GRPC_OFFSET):
                socket.create_server(("127.0.0.1", twin)).close()
            ports.append(port)
        if len(ports) == count:
            break
    return ports


def _client(url):
    core = botocore.session.Session(session_vars=NO_AWS_FILES)
    config = botocore.config.Config(retries={"total_max_attempts": 1}, proxies={})
    session = boto3.Session(KEY_ID, SECRET, region_name="us-east-1", botocore_session=core)
    return session.client("s3", endpoint_url=url, config=config)


def _takes_writes(client):
    try:
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=BUCKET)
        client.put_object(Bucket=BUCKET, Key="ready", Body=b"x")
        client.delete_object(Bucket=BUCKET, Key="ready")
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
        return False
    return True


@contextlib.contextmanager
def s3_server():
    """A plain boto3 client of it, for looking at what is really there."""
    weed = program("s3", "weed")
    master, volume, filer, s3 = _free_ports(4)
    # A short path, since it holds Unix sockets.
    with tempfile.TemporaryDirectory(prefix="weed-") as folder:
        flags = {
            "dir": folder,
            "ip": "127.0.0.1",  # The default is the host's outside address.
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.port": master,
            "master.volumeSizeLimitMB": 64,
            "volume.port": volume,
            "volume.max": 64,
            "filer.port": filer,
            "filer.localSocket": f"{folder}/f.sock",
            "s3": "true",
            "s3.port": s3,
            "s3.port.iceberg": 0,
            "s3.localSocket": f"{folder}/s.sock",
        }
        command = [weed, "server", *(f"-{name}={value}" for name, value in flags.items())]
        keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        log, client = Path(folder, "log"), _client(f"http://127.0.0.1:{s3}")
        with running(command, log, env=keys | {"HOME": folder}, cwd=folder) as process:
            try:
                wait_until(lambda: _takes_writes(client), process, log)
                yield client
            finally:
                process.kill()  # It takes 30 s to heed SIGTERM.
                process.wait()
                for port in (master, volume, filer, s3):
                    for left in Path("/tmp").glob(f"seaweedfs-*-grpc-{port + _GRPC_OFFSET}.sock"):
                        left.unlink(missing_ok=True)
