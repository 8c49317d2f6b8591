"""Rows for a raw disk image and a local repository."""

from benchmarks.figures import Figures, Metric
from benchmarks.files import total_bytes
from benchmarks.inputs.edits import copy_into_ext4, overwrite_middle
from benchmarks.page_cache import level_page_cache
from benchmarks.programs import copy_exactly
from benchmarks.rows.row import USUAL_COLUMNS, Row
from benchmarks.rows.whole_source import (
    measure_first_pack,
    measure_restore,
    save_and_weigh,
    save_with_each_tool,
)
from benchmarks.targets import BOUNDED_MEMORY, Faster, Level
from benchmarks.tools.borg import Borg
from benchmarks.tools.floors import ReadAndHash, WriteBytes, ZstdAlone
from benchmarks.tools.qemu_img import QemuImg
from benchmarks.tools.tar import TarZstd
from benchmarks.tools.tool import Tool
from benchmarks.tools.vhs_command import VhsCommand
from benchmarks.trial import ToolType, Trial

PACK_PEERS = (TarZstd.name, Borg.name)
RESTORE_PEERS = (QemuImg.name, TarZstd.name)


def measure_save_after_edit(trial: Trial) -> None:
    inputs = trial.session.inputs
    edit = overwrite_middle if inputs.own_disk else copy_into_ext4
    image = inputs.disk()
    tools: dict[ToolType, Tool] = {}

    def save_base_and_edit(turn: int) -> None:
        # New repositories each turn, since one that had seen the package would store nothing.
        nonlocal image
        trial.session.scratch.release_all()
        image = copy_exactly(inputs.disk(), trial.session.scratch.new_path("disk.img"))
        tools.update(save_with_each_tool(trial, image, as_base=True))
        edit(image, inputs.package())

    def save(tool_type: ToolType, turn: int) -> Figures:
        tool = tools[tool_type]
        stored_before = total_bytes(tool.setting.folder)
        level_page_cache(image)
        return save_and_weigh(tool, image, stored_before)

    trial.take_turns(save, before_turn=save_base_and_edit)
    trial.check_last_saves(tools, image)


ROWS = (
    Row(
        "disk-pack",
        "First pack of the disk image",
        lambda trial: measure_first_pack(trial, trial.session.inputs.disk()),
        tools=(VhsCommand, TarZstd, Borg, ZstdAlone),
        targets=(Faster(Level.MUST, 1.2, PACK_PEERS), BOUNDED_MEMORY, Faster(Level.GOAL, 1.8, PACK_PEERS)),
        columns=(*USUAL_COLUMNS, Metric.STORED),
    ),
    Row(
        "disk-save",
        "Save the disk image after an edit, by reading it",
        measure_save_after_edit,
        tools=(VhsCommand, Borg, ReadAndHash),
        targets=(Faster(Level.MUST, 2, (Borg.name,)), BOUNDED_MEMORY, Faster(Level.GOAL, 3.5, (Borg.name,))),
        columns=(*USUAL_COLUMNS, Metric.STORED),
    ),
    Row(
        "disk-restore",
        "Restore the disk image, with an empty host cache",
        lambda trial: measure_restore(trial, trial.session.inputs.disk()),
        tools=(VhsCommand, QemuImg, TarZstd, WriteBytes),
        targets=(
            Faster(Level.MUST, 1.2, RESTORE_PEERS),
            BOUNDED_MEMORY,
            Faster(Level.GOAL, 2, RESTORE_PEERS),
        ),
    ),
)
