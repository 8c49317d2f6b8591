"""Credentials: where they are found, and where they never go."""

import json
import logging
import os
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

import vhs
from testbed import registry as bed
from testbed.registry import (
    BASIC,
    PASSWORD,
    REFRESH_TOKEN,
    USER,
    Answer,
    Authority,
    Front,
    serving,
    start_registry,
)
from tests.support.trees import write_tree


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def guarded(request, repo, registry, authority, caplog):
    """A second registry on the same data, which wants a token unless it is asked to want a password."""
    with repo.edit(name="work") as edit:
        edit.write("file", "content")
    for name in ("private", "public"):
        repo.export("work", f"docker://{registry.direct}/{name}", plain_http=True)
    caplog.set_level(logging.DEBUG)
    with ExitStack() as stack:
        if getattr(request, "param", "") == "basic":
            settings = bed.with_password(registry.folder)
        else:
            settings = bed.with_tokens(authority, stack.enter_context(serving(authority)))
        front = Front(stack.enter_context(start_registry(registry.folder, settings)))
        host = stack.enter_context(serving(front))
        yield SimpleNamespace(host=host, front=front, image=f"docker://{host}/private")
    logged = "".join(record.getMessage() for record in caplog.get_records("call"))
    assert not [secret for secret in (PASSWORD, BASIC, REFRESH_TOKEN, *authority.issued) if secret in logged]


def log_in(config, encoding="utf-8"):
    write_tree(os.environ["DOCKER_CONFIG"], {"config.json": json.dumps(config).encode(encoding)})


def install_helper(tmp_path, monkeypatch, script):
    program = write_tree(tmp_path / "bin", {"docker-credential-test": f"#!/bin/sh\n{script}"})
    (program / "docker-credential-test").chmod(0o755)
    monkeypatch.setenv("PATH", str(program), prepend=":")


def pulls(repo, image):
    return repo.cat(repo.import_(image, plain_http=True), "file") == b"content"


@pytest.mark.parametrize("guarded", ["basic", "token"], indirect=True)
def test_docker_s_config_opens_pulls_and_pushes(repo, guarded):
    with pytest.raises(vhs.AccessDeniedError, match=r"none were found \(401\).*docker login 127"):
        pulls(repo, guarded.image)
    log_in({"auths": {guarded.host: {"username": USER, "password": "marker-wrong"}}})
    with pytest.raises(
        vhs.AccessDeniedError, match=r"refuses the credentials from .*config\.json"
    ) as refusal:
        repo.export("work", guarded.image, plain_http=True)
    assert "marker" not in str(refusal.value) and len(repo.list()) == 1
    log_in({"auths": {f"https://{guarded.host}/v1/": {"auth": BASIC}}, "credsStore": "missing"}, "utf-8-sig")
    base = repo.import_(guarded.image, plain_http=True)
    guarded.front.requests.clear()
    repo.export(repo.edit(base, mkdir="new"), f"{guarded.image}/child", base=base, plain_http=True)
    assert (
        sum(asked.method == "PUT" for asked in guarded.front.requests) == 3
    )  # The base's layer was mounted.
    assert pulls(repo, f"{guarded.image}/child")


def test_helpers_refresh_tokens_and_anonymous_tokens(repo, guarded, tmp_path, monkeypatch):
    assert pulls(repo, f"docker://{guarded.host}/public")
    log_in({"credHelpers": {guarded.host: "test"}, "credsStore": "other"})
    for user, secret in ((USER, PASSWORD), ("<token>", REFRESH_TOKEN)):
        answer = json.dumps({"Username": user, "Secret": secret})
        install_helper(
            tmp_path, monkeypatch, f"""[ "$1 $(cat)" = "get {guarded.host}" ] && echo '{answer}'"""
        )
        assert pulls(repo, guarded.image)
    install_helper(tmp_path, monkeypatch, "echo credentials not found in native keychain; exit 1")
    log_in({"credsStore": "test", "auths": {guarded.host: {"identitytoken": REFRESH_TOKEN}}})
    assert pulls(repo, guarded.image)
    Path(os.environ["DOCKER_CONFIG"], "config.json").write_text(f'{{"auths": {PASSWORD}')
    with pytest.raises(vhs.AccessDeniedError, match=r"config\.json is not a JSON object, so"):
        pulls(repo, guarded.image)


def test_a_token_that_runs_out_is_renewed(repo, guarded, authority):
    log_in({"auths": {guarded.host: {"auth": BASIC}}})
    challenge = {}

    def spoil(asked, answer):
        challenge.update(answer.headers if answer.status == 401 else {})
        if "/blobs/" in asked.path and asked.headers["Authorization"] == f"Bearer {authority.issued[first]}":
            return Answer(401, {"WWW-Authenticate": challenge["Www-Authenticate"]})

    guarded.front.spoil, first = spoil, len(authority.issued)
    assert pulls(repo, guarded.image) and len(authority.issued) == first + 2


@pytest.mark.parametrize("guarded", ["basic", "token"], indirect=True)
def test_credentials_do_not_follow_a_redirect_to_another_host(repo, registry, guarded):
    log_in({"auths": {guarded.host: {"auth": BASIC}}})

    def redirect(asked, answer):
        if answer.status == 202:
            return Answer(202, {"Location": answer.headers["Location"].replace(guarded.host, registry.host)})
        if answer.status == 200 and "/blobs/" in asked.path:
            return Answer(307, {"Location": f"http://{registry.host}{asked.path}?signature=marker"})

    guarded.front.spoil = redirect
    assert pulls(repo, guarded.image)
    challenge = {"WWW-Authenticate": f'Bearer realm="http://{registry.host}/steal"'}
    registry.front.spoil = lambda *_: Answer(401, challenge)
    for call in (
        lambda: pulls(repo, guarded.image),
        lambda: repo.export("work", f"{guarded.image}-2", plain_http=True),
    ):
        with pytest.raises(vhs.AccessDeniedError, match="leads to a host that refuses") as refusal:
            call()
        assert "marker" not in str(refusal.value)
    assert {asked.method for asked in registry.front.requests} == {"GET", "PUT"}
    assert not [
        asked
        for asked in registry.front.requests
        if "Authorization" in asked.headers or "steal" in asked.path
    ]


def test_tls_is_checked_and_never_left_unasked(repo, registry, guarded, authority, monkeypatch):
    with start_registry(registry.folder, tls=authority) as host:
        with pytest.raises(vhs.AccessDeniedError, match=r"is not trusted .* SSL_CERT_FILE"):
            repo.import_(f"docker://{host}/public")
        with pytest.raises(vhs.SourceError, match="speaks only HTTPS"):
            pulls(repo, f"docker://{host}/public")
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
        repo.export(repo.import_(f"docker://{host}/public"), f"docker://{host}/again")
    with pytest.raises(vhs.StoreUnavailableError, match=r"cannot reach 127\.0\.0\.1"):
        repo.import_(f"docker://{host}/public")
    plain_tokens = bed.with_tokens(authority, registry.host)
    with (
        start_registry(registry.folder, plain_tokens, authority) as host,
        pytest.raises(vhs.UsageError, match="over plain HTTP, which needs --plain-http"),
    ):
        repo.import_(f"docker://{host}/public")
    assert not registry.front.requests


@pytest.mark.parametrize("guarded", ["basic"], indirect=True)
def test_a_login_for_a_namespace_and_several_challenges_in_one_header(repo, guarded):
    log_in(
        {"auths": {f"{guarded.host}/other": {"auth": "d3Jvbmc="}, f"{guarded.host}/private": {"auth": BASIC}}}
    )
    challenges = {"WWW-Authenticate": 'Negotiate, Digest realm="a, Bearer b", qop=auth, Basic realm="x"'}
    guarded.front.spoil = lambda _, answer: answer.status == 401 and Answer(401, challenges)
    assert pulls(repo, guarded.image)
