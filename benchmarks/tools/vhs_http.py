"""vhs through its HTTP API, and the floor for that. The client keeps its connection."""

import subprocess
import sys
import time
from http.client import HTTPException
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.programs import Command
from benchmarks.tools.mounted import VhsMountLibrary
from benchmarks.tools.sandbox_host import VhsHost
from benchmarks.tools.tool import Role, Tool
from benchmarks.tools.vhs_command import SNAPSHOT_NAME
from testbed.api_client import ApiClient, ApiError, await_listener


class HttpTool(Tool):
    """A tool with a server, which is started at its first call."""

    _server: "tuple[subprocess.Popen[bytes], ApiClient] | None" = None

    @property
    def socket(self) -> Path:
        return self.setting.folder / "api.sock"

    def server_command(self) -> Command:
        raise NotImplementedError

    def client(self) -> ApiClient:
        if not self._server:
            with (self.setting.folder / "server.log").open("w") as log:
                process = subprocess.Popen(
                    self.server_command(), env=self.environment(), cwd=self.setting.folder, stderr=log
                )
            self._server = process, ApiClient(self.socket)
            await_listener(self.socket)
            self._server[1].exchange("GET", "/healthz")
        return self._server[1]

    def timed_call(
        self, method: str, first_file: Path | None = None, /, **fields: object
    ) -> tuple[Figures, bytes]:
        try:
            client, started = self.client(), time.perf_counter()
            client.call(method, **fields)
        except (ApiError, HTTPException, OSError) as error:
            raise BenchmarkError(str(error)) from error
        content = first_file.read_bytes() if first_file else b""
        return {Metric.SECONDS: time.perf_counter() - started}, content

    def end_server(self) -> None:
        if self._server:
            (process, client), self._server = self._server, None
            client.close()
            process.terminate()
            process.wait()


class BareHttp(HttpTool):
    name = "bare-http"
    role = Role.FLOOR

    def server_command(self) -> Command:
        return [sys.executable, "-P", Path(__file__).with_name("bare_http_server.py"), self.socket.name]

    def close(self) -> None:
        self.end_server()


class VhsHttp(VhsMountLibrary, HttpTool):
    name = "vhs-http"

    def server_command(self) -> Command:
        return self._command("host", "run", "--socket", self.socket)

    def _call(self, operation: str, **arguments: object) -> tuple[Figures, bytes]:
        """Make the call that the library's worker would."""
        name, directory = arguments.pop("name", SNAPSHOT_NAME), arguments.get("directory")
        if operation == "resume":
            first_file = Path(str(directory), str(file)) if (file := arguments["first_file"]) else None
            return self.timed_call("mount", first_file, ref=name, directory=directory, writable=True)
        if operation == "put_away":
            return self.timed_call("unmount", directory=directory, discard=True)
        if operation == "save":
            return self.timed_call("pack", name=name, **arguments)
        return self.timed_call(operation, ref=name, **arguments)

    def close(self) -> None:
        super().close()
        self.end_server()


class VhsHttpHost(VhsHttp, VhsHost):
    pass
