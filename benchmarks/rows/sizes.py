"""Rows for how time and memory grow with the number of files, the number of bytes and an image's length."""

from pathlib import Path

from benchmarks.compare import fingerprint, require_equal, require_equal_by_folder
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.edits import edit_tree
from benchmarks.inputs.generated import TENTHS, build_repeated, build_scattered
from benchmarks.inputs.shelf import InputShelf
from benchmarks.page_cache import level_page_cache
from benchmarks.rows.row import USUAL_COLUMNS, Row
from benchmarks.rows.whole_source import PACK, RESTORE, SAVE, pack_and_restore
from benchmarks.table import MIB
from benchmarks.targets import AtMost, AtMostTimes, Level
from benchmarks.tools.vhs_command import VhsCommand
from benchmarks.trial import ToolType, Trial, line_name

TEBIBYTE = 1 << 40


class Onefold(VhsCommand):
    name = "vhs-1x"


class Tenfold(VhsCommand):
    name = "vhs-10x"


def measure_files(trial: Trial) -> None:
    """The edit is made in the restored tree, so that the input need not be copied."""
    million, scratch = trial.session.inputs.million_files(), trial.session.scratch

    def pack_restore_and_save(tool_type: ToolType, turn: int) -> dict[str, Figures]:
        assert issubclass(tool_type, VhsCommand)
        source = million if tool_type is Tenfold else million / TENTHS[0]
        tool = trial.new_repository(tool_type)
        level_page_cache(source)
        results = {PACK: tool.save(source)}

        tool, tree = trial.on_new_host(tool), scratch.new_path("tree")
        # Its files are too small to be worth releasing.
        scratch.keep(tree)
        level_page_cache(tool.setting.folder)
        results[RESTORE] = tool.restore(tree)
        require_equal_by_folder(source, tree, tool.fidelity)

        part = f"{TENTHS[0]}/package-0" if tool_type is Tenfold else "package-0"
        edit_tree(tree / part, turn)
        level_page_cache()
        results[SAVE] = tool.save(tree)
        restored = trial.on_new_host(tool).restore_part(part, scratch.new_path("check"))
        require_equal(fingerprint(tree / part), restored, tool.fidelity)
        return results

    trial.take_turns_at_operations(pack_restore_and_save, runs=1)


def measure_bytes(trial: Trial) -> None:
    memory = trial.session.inputs.memory() / "base.img"
    large = trial.session.scratch.new_path("large.img")
    build_repeated(large, memory, 10)
    sources: dict[ToolType, Path] = {Onefold: memory, Tenfold: large}
    expected = {tool_type: fingerprint(source) for tool_type, source in sources.items()}
    trial.take_turns_at_operations(
        lambda tool_type, turn: pack_and_restore(trial, tool_type, sources[tool_type], expected[tool_type])
    )


def measure_vast_image(trial: Trial) -> None:
    image = trial.session.scratch.new_path("vast.img")
    build_scattered(image, trial.session.inputs.memory() / "base.img", TEBIBYTE)
    expected = fingerprint(image)
    trial.take_turns_at_operations(
        lambda tool_type, turn: pack_and_restore(trial, tool_type, image, expected)
    )


def in_proportion(*operations: str) -> list[AtMostTimes]:
    return [
        AtMostTimes(
            Level.GOAL,
            12,
            (line_name(operation, Tenfold), Metric.SECONDS),
            (line_name(operation, Onefold), Metric.SECONDS),
            f"a {operation} of ten times as much takes at most {{factor}} times as long",
        )
        for operation in operations
    ]


def peaks_under(mebibytes: int, tool_type: ToolType, *operations: str) -> list[AtMost]:
    return [
        AtMost(
            Level.GOAL,
            mebibytes,
            (line_name(operation, tool_type), Metric.PEAK_MEMORY),
            f"a {operation} peaks under {{limit}} MiB",
            "MiB",
            MIB,
        )
        for operation in operations
    ]


PACK_CPU = AtMostTimes(
    Level.GOAL,
    11,
    (line_name(PACK, Tenfold), Metric.CPU_SECONDS),
    (line_name(PACK, Onefold), Metric.CPU_SECONDS),
    "a pack of ten times as much takes at most {factor} times the CPU",
)

ROWS = (
    Row(
        "scale-tebibyte",
        "A sparse image of 1 TiB, with the memory's bytes scattered over it",
        measure_vast_image,
        tools=(VhsCommand,),
        targets=(*peaks_under(300, VhsCommand, PACK, RESTORE),),
        columns=(*USUAL_COLUMNS, Metric.SOURCE_READ),
    ),
    Row(
        "scale-bytes",
        "The memory, and ten times its bytes",
        measure_bytes,
        tools=(Onefold, Tenfold),
        targets=(*in_proportion(PACK, RESTORE), *peaks_under(300, Tenfold, PACK, RESTORE)),
        slow=True,
    ),
    Row(
        "scale-files",
        "100,000 small files, and a million, in one run",
        measure_files,
        tools=(Onefold, Tenfold),
        targets=(
            *in_proportion(PACK, RESTORE, SAVE),
            PACK_CPU,
            *peaks_under(1024, Tenfold, PACK, RESTORE, SAVE),
        ),
        slow=True,
        build_own_input=InputShelf.million_files,
    ),
)
