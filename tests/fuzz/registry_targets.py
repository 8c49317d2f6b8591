"""What a registry answers, an image's address, and Docker's credentials. Nothing here opens a socket."""

import io
import json
import os
from http.client import HTTPResponse
from types import SimpleNamespace
from unittest import mock

from tests.fuzz.bench import join, split
from tests.support.archives import OciLayout, tar_of_files
from vhs.archive.registry import client, credentials
from vhs.archive.registry.authentication import Authenticator
from vhs.archive.registry.credentials import Login, login_in
from vhs.arguments.images import image_address

_REPLIES = 7


def _reply(status, body=b"", **headers):
    lines = (f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\n{''.join(lines)}Content-Length: {len(body)}\r\n\r\n".encode() + body


def registry_replies(bench):
    """Each request of an import, or by the first byte an export, gets the next part as its reply."""

    def run(data):
        replies = list(split(data[1:], _REPLIES))

        def answer(request, timeout):
            text = io.BytesIO(replies.pop(0) if replies else b"")
            reply = HTTPResponse(SimpleNamespace(makefile=lambda _: text), method=request.get_method())
            reply.begin()
            reply.url = request.full_url
            return reply

        class Canned(client.Transport):  # It stays so for a download that outlives the call.
            def _opener(self, scheme, host):
                return SimpleNamespace(open=answer)

        bench.reset()
        with (
            mock.patch.object(Authenticator, "_login", Login(basic="Basic eA==")),
            mock.patch.multiple(client, Transport=Canned, FIRST_WAIT_SECONDS=0, _LONGEST_WAIT_SECONDS=0),
        ):
            if data[:1] == b"e":
                bench.repo.export(bench.saved, "docker://localhost/a", plain_http=True)
            else:
                bench.repo.import_("docker://localhost/a", plain_http=True, platform="amd64", max_size="16M")

    def blobs(content):
        """Each seed has its own, or the host index would lead the second to packs that `reset` has taken."""
        layout = OciLayout()
        image = layout.image(tar_of_files({"a": content}))
        layout.index(image | {"platform": {"os": "linux", "architecture": "amd64"}})
        return list(layout.blobs.values())

    challenge = _reply(401, WWW_Authenticate='Bearer realm="http://localhost/token",service=s,scope="a b"')
    config, layer, manifest, index = (_reply(200, blob) for blob in blobs(b"1"))
    redirected = index, manifest, _reply(307, Location="//other/x"), config, layer
    second = blobs(b"2")
    config, layer, manifest, _ = (_reply(200, blob) for blob in second)
    resumed = manifest, config, layer[:-9], _reply(206, second[1][1:], Content_Range="bytes 1-")
    upload = _reply(202, Location="/up?state=1"), _reply(201)
    return [
        b"i" + join(challenge, _reply(200, b'{"token": "t"}'), *redirected),
        b"i" + join(_reply(429, Retry_After="0"), *resumed),
        b"e" + join(_reply(404), _reply(404), _reply(200), *upload, _reply(201)),
    ], run


def image_addresses(bench):
    return [b"docker://[::1]:5/a/b:c@sha256:" + b"0" * 64, b"oci-archive:~/a:b"], lambda data: image_address(
        os.fsdecode(data)
    )


def docker_config(bench):
    def run(data):
        config, answer = split(data, 2)
        with mock.patch.object(
            credentials.subprocess, "run", return_value=mock.Mock(returncode=0, stdout=answer)
        ):
            login_in(config, "localhost", "a/b", "it")

    configs = {"auths": {"https://localhost/v1/": {"auth": "YTpi"}}}, {"credHelpers": {"localhost": "a"}}
    return [join(json.dumps(config).encode(), b'{"Username": "a", "Secret": "b"}') for config in configs], run


TARGETS = [registry_replies, image_addresses, docker_config]
