"""A host service in the foreground, and clients of its HTTP API."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from testbed.api_client import ApiClient, await_listener, connect
from tests.support.services import eventually

NDJSON = {"Accept": "application/x-ndjson"}


def file_target(**fields):
    return f"/v1/file?{urlencode({name: os.fsencode(value) for name, value in fields.items()})}"


def head(method, target, **headers):
    lines = [f"{method} {target} HTTP/1.1", "Host: localhost"]
    lines += (f"{name.replace('_', '-')}: {value}" for name, value in headers.items())
    return "\r\n".join([*lines, "", ""]).encode()


class Api(ApiClient):
    """A client of the state folder's service, with more connections on demand. `close_all` ends those too."""

    def __init__(self, path=None):
        self.state = Path(os.environ["VHS_STATE_DIR"])
        super().__init__(path or self.state / "host.sock")
        self._others = ExitStack()

    def close_all(self):
        self.close()
        self._others.close()

    def another(self):
        self._others.callback((other := ApiClient(self.path)).close)
        return other

    def send_raw(self, data):
        (channel := self._others.enter_context(connect(self.path))).sendall(data)
        return channel

    def begin(self, method, fields, headers=None):
        """Send a call on a connection of its own, and leave its reply unread."""
        other = self.another()
        other.request("POST", f"/v1/{method}", json.dumps(fields, default=os.fspath), headers or {})
        return other

    def refused(self, status, method, fields, headers=None):
        reply = self.post(method, fields, headers)
        assert (reply.status, reply.headers["Content-Type"]) == (status, "application/json"), reply.body
        return reply.json()

    def metrics(self):
        """Map each sample's name, with its labels' values, to its value."""
        reply = self.exchange("GET", "/metrics")
        assert reply.status == 200
        return {
            " ".join([sample.name, *sample.labels.values()]): sample.value
            for family in text_string_to_metric_families(reply.body.decode())
            for sample in family.samples
        }

    def await_metric(self, name, value):
        eventually(lambda: self.metrics().get(name) == value)

    def log(self):
        return (self.state / "host.log").read_text()


def run_service(stack, cli, *words, **settings):
    """Run `vhs host run` until the stack is closed. Return a client, whose `keeper` is the process."""
    keeper = stack.enter_context(cli.start("host", "run", *words, stderr=None, **settings))
    stack.callback(keeper.terminate)
    stack.callback((api := Api()).close_all)
    await_listener(api.path)
    api.keeper = keeper
    return api
