"""The chart and the tables show what was measured last, losses and gaps included."""

import json
from xml.etree import ElementTree

import pytest

from benchmarks import publish
from benchmarks.errors import BenchmarkError
from benchmarks.figures import Metric
from benchmarks.inputs.shelf import InputShelf
from benchmarks.report import as_json
from benchmarks.rows.catalog import ALL_ROWS
from benchmarks.rows.row import RowResult

ROWS = {row.name: row for row in ALL_ROWS}


def result(name, seconds, missing=()):
    runs = {line: [{Metric.SECONDS: value}] for line, value in seconds.items()}
    return RowResult(ROWS[name], runs, dict.fromkeys(missing, "it is not installed"), {})


def write(file, *results, shrink=1):
    file.write_text(json.dumps(as_json(results, InputShelf(file.parent, shrink=shrink))))
    return str(file)


def test_later_rows_replace_earlier_ones_and_a_loss_shows(tmp_path, capsys):
    first = write(
        tmp_path / "first",
        result("disk-save", {"vhs": 0.111, "borg": 9}),
        result("s3-pack", {"vhs": 7}, missing=["restic"]),
    )
    second = write(tmp_path / "second", result("disk-save", {"vhs": 4, "borg": 2, "read+hash": 1}))

    publish.main([first, second, "--chart", str(tmp_path / "chart.svg")])

    markdown, chart = capsys.readouterr().out, ElementTree.parse(tmp_path / "chart.svg")
    assert "0.111" not in markdown and "standard inputs" not in markdown
    assert "| read+hash (floor) | 1.000 |" in markdown
    assert "| 0.500x borg | MISSED |" in markdown
    assert "No figure for restic: it is not installed" in markdown
    vhs, borg, floor, _ = (float(bar.get("width")) for bar in chart.findall(".//{*}rect")[3:])
    assert vhs == 2 * borg == 4 * floor
    assert {"targets not met: 3 of 3", "no figure for restic"} <= set(chart.getroot().itertext())


def test_a_trial_on_small_inputs_is_marked(tmp_path, capsys):
    results = write(tmp_path / "results", result("scale-files", {"pack: vhs-1x": 1}), shrink=100)
    publish.main([results, "--chart", str(tmp_path / "chart.svg")])
    for text in (capsys.readouterr().out, (tmp_path / "chart.svg").read_text()):
        assert "Not measured on the standard inputs" in text


@pytest.mark.parametrize("text", ["", "[]", '{"rows": [{}]}'])
def test_another_file_is_refused(tmp_path, text):
    (tmp_path / "other").write_text(text)
    with pytest.raises(BenchmarkError, match="other does not hold results"):
        publish.main([str(tmp_path / "other"), "--chart", str(tmp_path / "chart.svg")])
