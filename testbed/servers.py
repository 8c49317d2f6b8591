"""Start a throwaway S3 server on loopback: MinIO, SeaweedFS or moto.

with start_server("minio") as server:
    subprocess.run(command, env=server.process_environment())  # With s3://{server.bucket}/anything
"""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

Kind = Literal["minio", "seaweedfs", "moto"]

ACCESS_KEY = "testbed-access-key"
SECRET_KEY = "testbed-secret-key"
REGION = "us-east-1"

_HOST = "127.0.0.1"
_TOOLS = Path(__file__).resolve().parent.parent / ".tools"
_PROGRAMS = {"minio": "minio", "seaweedfs": "weed"}
_START_SECONDS = 90


class ServerError(RuntimeError):
    """A server is not installed, or did not start."""


def client_environment(endpoint: str) -> dict[str, str]:
    """The variables that send an AWS client to `endpoint` and nowhere else."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "NO_PROXY": _HOST,
        "no_proxy": _HOST,
    }


@dataclass(frozen=True)
class Server:
    kind: Kind
    endpoint: str
    pid: int
    bucket: str = "testbed"  # Exists, and starts empty.

    def environment(self, endpoint: str | None = None) -> dict[str, str]:
        """The variables for a client. Give a relay's `endpoint` to go through it."""
        return client_environment(endpoint or self.endpoint)

    def process_environment(self, endpoint: str | None = None) -> dict[str, str]:
        """A whole environment for a child: this process's, with the user's AWS settings replaced."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        return inherited | self.environment(endpoint)

    def client(self) -> S3Client:
        """A plain boto3 client, for looking at the bucket behind vhs's back."""
        import boto3
        from botocore.config import Config

        return boto3.Session(ACCESS_KEY, SECRET_KEY, region_name=REGION).client(
            "s3",
            endpoint_url=self.endpoint,
            config=Config(
                proxies={},
                retries={"total_max_attempts": 1},
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
            ),
        )


def find_program(name: str) -> str | None:
    """Look in the checkout's `.tools/*/bin`, which holds the pinned releases, and then on PATH."""
    folders = [*map(str, sorted(_TOOLS.glob("*/bin"))), os.environ.get("PATH", os.defpath)]
    return shutil.which(name, path=os.pathsep.join(folders))


def is_installed(kind: Kind) -> bool:
    return kind == "moto" or find_program(_PROGRAMS[kind]) is not None


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((_HOST, 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def start_server(kind: Kind, parent: Path | None = None) -> Iterator[Server]:
    """Run a server until the block ends. Its data lies in a new folder in `parent`, deleted afterwards."""
    if not is_installed(kind):
        raise ServerError(f"{kind} is not installed; run .ci/install-servers")
    with tempfile.TemporaryDirectory(prefix=f"vhs-{kind}-", dir=parent) as name:
        folder = Path(name).resolve()
        (folder / "data").mkdir()
        ports = free_ports(8)
        command, settings = _LAUNCHERS[kind](folder, ports)
        # Nothing is inherited, so that no setting of the user's turns on a call to the outside.
        environment = {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(folder), **settings}
        log = folder / "server.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        try:
            server = Server(kind, f"http://{_HOST}:{ports[0]}", process.pid)
            _wait_until_writable(server, process, log)
            yield server
        finally:
            process.kill()  # The data is thrown away, so a clean shutdown would only take longer.
            process.wait()
            if kind == "seaweedfs":
                _remove_seaweedfs_sockets(ports)


def _minio(folder: Path, ports: list[int]) -> tuple[list[str], dict[str, str]]:
    command = [str(find_program("minio")), "server", "--quiet", f"--address={_HOST}:{ports[0]}"]
    command += [f"--console-address={_HOST}:{ports[1]}", str(folder / "data")]
    return command, {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }


def _seaweedfs(folder: Path, ports: list[int]) -> tuple[list[str], dict[str, str]]:
    identity = {
        "name": "testbed",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = ("s3", "master", "volume", "filer")
    port_flags = [f"{service}.{flag}" for service in services for flag in ("port", "port.grpc")]
    return [
        str(find_program("weed")),
        f"-logdir={folder}",
        "server",
        f"-dir={folder / 'data'}",
        f"-ip={_HOST}",
        f"-ip.bind={_HOST}",
        *(f"-{flag}={port}" for flag, port in zip(port_flags, ports, strict=True)),
        "-master.telemetry=false",
        "-master.peers=none",  # A lone master need not wait for an election.
        "-master.volumeSizeLimitMB=1024",
        "-volume.max=64",
        "-filer",
        "-s3",
        f"-s3.config={folder / 's3.json'}",
        "-s3.port.iceberg=0",
    ], {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}


def _remove_seaweedfs_sockets(ports: list[int]) -> None:
    """SeaweedFS names Unix sockets after its ports, always in /tmp."""
    for port in ports:
        for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            path.unlink(missing_ok=True)


def _moto(folder: Path, ports: list[int]) -> tuple[list[str], dict[str, str]]:
    script = Path(__file__).with_name("moto_server.py")
    return [sys.executable, "-P", str(script), str(ports[0])], {"AWS_EC2_METADATA_DISABLED": "true"}


_LAUNCHERS = {"minio": _minio, "seaweedfs": _seaweedfs, "moto": _moto}


def _wait_until_writable(server: Server, process: subprocess.Popen[bytes], log: Path) -> None:
    """An open port is not enough: SeaweedFS takes one write, then stalls until it has run for 15 s."""
    from botocore.exceptions import BotoCoreError, ClientError

    client = server.client()
    deadline = time.monotonic() + _START_SECONDS
    has_bucket = False
    try:
        while True:
            try:
                if not has_bucket:
                    client.create_bucket(Bucket=server.bucket)
                    has_bucket = True
                for _ in range(2):
                    client.put_object(Bucket=server.bucket, Key="ready", Body=bytes(4096))
                client.delete_object(Bucket=server.bucket, Key="ready")
                return
            except (BotoCoreError, ClientError) as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    tail = log.read_text(errors="replace")[-2000:]
                    raise ServerError(f"{server.kind} did not start: {error}\n{tail}") from error
            time.sleep(0.05)
    finally:
        client.close()
