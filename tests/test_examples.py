"""The library examples in the README and the docs run as they stand."""

from pathlib import Path

from tests.support.trees import write_tree

TOP = Path(__file__).parents[1]


def python_example(page):
    return (TOP / page).read_text().split("```python\n")[1].split("```")[0]


def test_the_readme_example(s3_url, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_tree("template", {"logs/test.txt": "3 passed"})
    example = python_example("README.md").replace("s3://bucket/sandboxes", s3_url).replace("/srv/", "srv/")
    exec(example, {})
    assert capsys.readouterr().out.endswith(" b'3 passed'\n")


def test_the_conventions_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(python_example("docs/conventions.md"), {})
    assert "Progress(phase='read'" in capsys.readouterr().out
    assert (tmp_path / "project/notes.txt").read_text() == "first turn\n"
