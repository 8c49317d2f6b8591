"""A row reports a tool that is wrong or absent, and leaves the user's own tree alone."""

import dataclasses
from pathlib import Path

import pytest

from benchmarks.compare import Fidelity, fingerprint, require_equal
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.shelf import InputShelf
from benchmarks.options import parse_options
from benchmarks.programs import copy_exactly
from benchmarks.report import row_as_text
from benchmarks.rows import threads, workspace
from benchmarks.rows.catalog import ALL_ROWS, ALL_TOOL_NAMES
from benchmarks.rows.row import Row, run_row
from benchmarks.scratch import Scratch
from benchmarks.targets import Faster, Level, Outcome
from benchmarks.tools.tool import Role, Tool
from benchmarks.tools.vhs_command import DEFAULT_VHS_PROGRAM, VhsCommand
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


def test_wrong_and_absent_tools_never_pass(tmp_path: Path) -> None:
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


class Corrupter(Copier):
    name = "corrupter"
    restores = 0

    def restore(self, target: Path) -> Figures:
        figures = super().restore(target)
        Corrupter.restores += 1
        if Corrupter.restores > 1:
            (target / "file").write_text("other")
        return figures


@pytest.fixture
def session(tmp_path: Path) -> Session:
    tree, scratch = tmp_path / "tree", tmp_path / "scratch"
    (tree / "folder/below").mkdir(parents=True)
    scratch.mkdir()
    for name in ("file", "folder/file", "folder/below/file"):
        (tree / name).write_text(name * 1000)
    (tree / "link").symlink_to("file")
    with (tmp_path / "disk").open("wb") as disk:
        disk.truncate(16 << 20)
        disk.seek(5 << 20)
        disk.write(b"data" * 500_000)
    inputs = InputShelf(tmp_path / "inputs", tree, tmp_path / "disk", shrink=10_000)
    return Session(inputs, Scratch(scratch), DEFAULT_VHS_PROGRAM, runs=1)


def test_a_tool_that_goes_wrong_loses_the_lines_of_all_its_operations(session: Session) -> None:
    row = Row("both", "Both", threads.measure_threads, (Copier, Corrupter), ())
    result = run_row(row, dataclasses.replace(session, runs=2), [Copier.name, Corrupter.name])
    assert list(result.failed) == [Corrupter.name]
    assert list(result.figures()) == ["pack: copier", "restore: copier"]


@pytest.mark.parametrize(
    "name", ["workspace-pack", "workspace-restore", "workspace-rollback", "disk-restore"]
)
def test_a_floor_runs_and_is_marked(session: Session, name: str) -> None:
    (row,) = (row for row in ALL_ROWS if row.name == name)
    (floor,) = (tool.name for tool in row.tools if tool.role is Role.FLOOR)
    assert f"{floor} (floor)" in row_as_text(run_row(row, session, [floor]))


def test_the_row_of_many_files_proves_each_target(session: Session) -> None:
    (row,) = (row for row in ALL_ROWS if row.name == "scale-files")
    result = run_row(row, session, ALL_TOOL_NAMES)
    assert not result.failed
    assert Outcome.UNPROVEN not in {verdict.outcome for verdict in result.verdicts()}


def test_slow_rows_run_only_when_asked_for() -> None:
    usual, asked = ({row.name for row in parse_options(words).rows} for words in ([], ["--rows", "*"]))
    assert "workspace-save" in usual
    assert {"scale-files", "scale-snapshots", "aged-tree", "mount-save-10x"} <= asked - usual
