"""Serve moto's S3 on a loopback port: `python moto_server.py PORT`."""

from __future__ import annotations

import io
import sys
import threading
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import run_simple
from werkzeug.wsgi import get_input_stream


def serve(port: int) -> None:
    application = create_backend_app("s3")
    lock = threading.Lock()

    def one_at_a_time(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # moto checks a condition and then writes, with no lock between. The body is read first, so
        # that a stopped client holds up nobody else.
        environ["wsgi.input"] = io.BytesIO(get_input_stream(environ).read())
        with lock:
            return list(application(environ, start_response))

    run_simple("127.0.0.1", port, one_at_a_time, threaded=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
