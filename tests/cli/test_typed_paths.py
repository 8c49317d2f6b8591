"""Paths, patterns and small files as people type and save them."""

import os
from pathlib import Path

import pytest

import vhs
from tests.support.keys import write_key
from tests.support.saves import paths_in
from tests.support.trees import write_tree
from vhs.cli.main import main

FILES = {".env": "", "src/.env": "", "src/[id].ts": "", "src/i.ts": "", "out/a": ""}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A home directory that holds the tree `app`, and is the working directory."""
    home = tmp_path / "ho[m]e"
    write_tree(home / "app", FILES)
    (home / "link").symlink_to("app")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home)
    return home


def left_out(repo, saved, files=FILES):
    return sorted(set(files) - set(paths_in(repo, saved)))


@pytest.mark.parametrize(
    ("directory", "pattern", "recorded", "excluded"),
    [
        ("app", "./.env", "/.env", ".env"),
        ("app", ".//src/./.env", "/src/.env", "src/.env"),
        ("app", "src//.env", "src/.env", "src/.env"),
        ("app", "out/../src/.env", "src/.env", "src/.env"),
        ("app", "./out/", "/out/", "out/a"),
        ("app", "out//", "out/", "out/a"),
        ("app", "./.e*", "/.e*", ".env"),
        ("app", "./src/[id].ts", "/src/\\[id].ts", "src/[id].ts"),
        ("app", "src/[id].ts", "src/[id].ts", "src/i.ts"),
        ("app", "../app/.env", "/.env", ".env"),
        ("app/src", "./i.ts", "/src/i.ts", "src/i.ts"),
        ("app/src", "../.env", "/.env", ".env"),
        (".", "./.env", "/.env", ".env"),
        (".", "./app/.env", "/.env", ".env"),
        (".", "app/src/.env", "/src/.env", "src/.env"),
        (".", "~/app/.env", "/.env", ".env"),
        (".", "{home}/app/out/", "/out/", "out/a"),
        (".", "{home}/link/*/.env", "/*/.env", "src/.env"),
    ],
)
def test_a_path_as_a_pattern(repo, home, monkeypatch, directory, pattern, recorded, excluded):
    monkeypatch.chdir(directory)
    pattern = pattern.format(home=home)
    saved = repo.pack(home / "app", exclude=pattern)
    assert (saved.excludes, left_out(repo, saved)) == ((recorded,), [excluded])
    (home / "empty").mkdir()
    repo.restore(repo.pack(home / "empty"), home / "app", overwrite=True, keep=pattern)
    assert [name for name in FILES if (home / "app" / name).exists()] == [excluded]


def test_an_exception_and_a_part_may_be_paths_too(repo):
    assert left_out(repo, repo.pack("app", exclude=[".env", "!./src/.env"])) == [".env"]
    saved = repo.pack(parts={"code": "app"}, exclude=["./app/.env", "./code/out"])
    assert left_out(repo, saved, [f"code/{name}" for name in FILES]) == ["code/.env", "code/out/a"]


def test_paths_in_an_ignore_file(repo):
    write_tree("app", {".vhsignore": "\ufeff./.env\r\n//out\n# ./a//b\n*.ts\n!.//src/./i.ts"})
    saved = repo.pack("app")
    assert left_out(repo, saved) == [".env", "src/[id].ts"]
    assert not repo.diff(saved, "app")
    assert repo.restore(saved, "app", overwrite=True).removed == 0


@pytest.mark.parametrize("line", ["~/app/.env", "../app/.env", "{home}/app/.env"])
def test_a_host_path_in_an_ignore_file_gets_a_warning(repo, home, caplog, line):
    repo.pack(write_tree("app", {".vhsignore": line.format(home=home)}))
    assert ".vhsignore counts from its own directory" in caplog.text


def test_a_tree_that_holds_its_own_name(repo, caplog):
    write_tree("app", {"app/out": "", "app/only": ""})
    assert repo.pack("app", exclude=["app/out", "./app/only", "./app/.env"]).excludes == (
        "app/out",
        "/app/only",
        "/.env",
    )
    with pytest.raises(vhs.UsageError, match="write /app/out or /out"):
        repo.pack("app", exclude="./app/out")
    assert repo.pack("app", exclude="app/.env").excludes == ("app/.env",)
    assert "matches nothing; try /.env" in caplog.text


@pytest.mark.parametrize("pattern", ["app/*", "app/**", "app/**/*"])
def test_a_stock_pattern_does_not_empty_a_tree_of_that_name(repo, caplog, pattern):
    assert left_out(repo, repo.pack("app", exclude=pattern)) == []
    assert "counts from the top of the tree" in caplog.text


@pytest.mark.parametrize("pattern", [".", "./", "../elsewhere", "a/../..", "./app", "~/app/"])
def test_a_pattern_that_leaves_the_tree_gets_a_warning(repo, caplog, pattern):
    assert left_out(repo, repo.pack("app", exclude=pattern)) == []
    assert "matches nothing" in caplog.text


@pytest.mark.parametrize(
    "path",
    ["./src/", "/src", "src//.", "./app/src", "~/app/src", "{home}/link/src/", "../{home.name}/app/src"],
)
def test_a_chosen_path(repo, home, path):
    path, saved = path.format(home=home), repo.pack("app")
    write_tree("app", {".env": "new", "src/.env": "new"})
    assert [item.path for item in repo.diff(saved, "app/", path=path)] == ["src/.env"]
    repo.restore(saved, "./app/", overwrite=True, path=path)
    assert [item.path for item in repo.diff(saved, "app")] == [".env"]


def test_a_chosen_path_counts_from_the_top_if_it_can(repo):
    saved = repo.pack(write_tree("app", {"app/out/a": ""}))
    write_tree("app", {"out/a": "new", "app/out/a": "new"})
    assert [item.path for item in repo.diff(saved, "app", path="./app/out")] == ["app/out/a"]


@pytest.mark.parametrize("folders", ["VHS_{}_DIR", "XDG_{}_HOME"])
def test_a_tilde_that_no_shell_expanded(repo, home, source, monkeypatch, folders):
    monkeypatch.chdir(source)
    for kind in ("CACHE", "STATE"):
        monkeypatch.delenv(f"VHS_{kind}_DIR")
        monkeypatch.setenv(folders.format(kind), f"~/{kind}")
    write_tree(home, {"STATE/vhs/unsaved": ""})
    monkeypatch.setenv("VHS_REPO", str(home / "sealed"))
    monkeypatch.setenv("VHS_KEY_FILE", "~/key")
    for words in (
        "init --encrypt",
        "pack ~ --name home",
        "pack ~/app --name app",
        "pack --part=code=~/app",
        "diff app ~/app --exit-code",
        "restore app ~/restored",
        "export app ~/app.vhs",
        "restore ~/app.vhs ~/unbundled",
        "import ~/app.vhs --key-file ~/key",
        f"copy app --to {home}/copy --to-key-file ~/key",
    ):
        assert main(words.split()) == 0, words
    with vhs.Repository.open(key_file=Path("~/key"), cache_dir="~/other") as sealed:
        assert sealed.cache_info().location == str(home / "other")
        assert "STATE/vhs" not in paths_in(sealed, "home")
    assert os.listdir() == []
    assert {"CACHE", "key", "restored", "app.vhs", "unbundled"} <= set(os.listdir(home))


def test_a_folder_that_is_called_tilde_is_never_mistaken_for_home(repo, source, home, caplog):
    write_tree("~", {"file": ""})
    repo.restore(repo.pack(source), "~", overwrite=True)
    assert (os.listdir("./~"), (home / "app/.env").exists()) == ([], True)
    assert "write ./~ for that" in caplog.text


@pytest.mark.parametrize("form", ["\ufeff{}", "{}\r\n", "\n {} \n\n"])
def test_a_key_file_as_editors_save_it(home, form):
    write_key(key := home / "key")
    vhs.Repository.open("sealed", create=True, key_file=key).close()
    digits = key.read_text().strip()
    key.write_bytes(form.format(digits.upper()).encode())
    with vhs.Repository.open("sealed", key_file=key) as sealed:
        assert sealed.encrypted
    for content, cause in ((digits.encode("utf-16"), "UTF-16"), (b"\n", "is empty")):
        key.write_bytes(content)
        with pytest.raises(vhs.EncryptionKeyError, match=cause):
            vhs.Repository.open("sealed", key_file=key)
