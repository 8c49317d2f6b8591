"""A row reports a tool that is wrong or absent, and leaves the user's own tree alone."""

from pathlib import Path

import pytest

from benchmarks.compare import Fidelity, fingerprint, require_equal
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.shelf import InputShelf
from benchmarks.programs import copy_exactly
from benchmarks.rows import workspace
from benchmarks.rows.row import Row, run_row
from benchmarks.scratch import Scratch
from benchmarks.targets import Faster, Level, Outcome
from benchmarks.tools.tool import Tool
from benchmarks.tools.vhs_command import VhsCommand
from benchmarks.trial import Session


class Copier(Tool):
    name = "copier"
    _saves = 0

    def save(self, source: Path) -> Figures:
        self._saves += 1
        copy_exactly(source, self.setting.folder / str(self._saves))
        return {Metric.SECONDS: 1}

    def restore(self, target: Path) -> Figures:
        copy_exactly(self.setting.folder / str(self._saves), target)
        return {Metric.SECONDS: 1}


class EditLoser(Copier):
    name = "edit-loser"

    def save(self, source: Path) -> Figures:
        return {Metric.SECONDS: 0.001} if self._saves else super().save(source)


def test_wrong_and_absent_tools_never_pass(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    # Flushing the whole machine's dirty pages would make this test as slow as its neighbours' writes.
    monkeypatch.setattr("os.sync", lambda: None)
    tree, scratch = tmp_path / "tree", tmp_path / "scratch"
    tree.mkdir()
    scratch.mkdir()
    (tree / "file").write_text("content")
    before = fingerprint(tree)
    tools = (VhsCommand, Copier, EditLoser)
    targets = tuple(Faster(Level.MUST, 1, (Copier.name,), tool.name) for tool in tools)
    row = Row("save", "Save", workspace.measure_save_after_edit, tools, targets)
    session = Session(InputShelf(tmp_path, own_workspace=tree), Scratch(scratch), tmp_path / "no-vhs", runs=2)

    result = run_row(row, session, [tool.name for tool in tools])

    assert list(result.missing) == [VhsCommand.name]
    assert list(result.failed) == [EditLoser.name]
    assert "differs in content" in result.failed[EditLoser.name]
    outcomes = [verdict.outcome for verdict in result.verdicts()]
    assert outcomes == [Outcome.UNPROVEN, Outcome.MET, Outcome.UNPROVEN]
    require_equal(before, tree, Fidelity.EXACT)
