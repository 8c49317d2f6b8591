"""`python -m benchmarks.demo [DIRECTORY]`: the life of a sandbox, with what each step cost."""

import argparse
import sys
import sysconfig
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks import crowd
from benchmarks.compare import Fidelity, fingerprint, require_equal
from benchmarks.errors import BenchmarkError, UnavailableError
from benchmarks.figures import Figures, Metric
from benchmarks.files import regular_files, total_bytes
from benchmarks.inputs.edits import edit_tree
from benchmarks.inputs.siblings import Siblings
from benchmarks.page_cache import level_page_cache
from benchmarks.programs import copy_exactly
from benchmarks.table import KIB, MB, align, cells, headings
from benchmarks.tools.mounted import VhsMount, need_mounts
from benchmarks.tools.sandbox_host import VhsHost, VhsSiblingSaver
from benchmarks.tools.tool import Setting
from benchmarks.tools.vhs_command import DEFAULT_VHS_PROGRAM, VhsCommand

COLUMNS = (Metric.SECONDS, Metric.SOURCE_READ, Metric.STORED, Metric.PEAK_MEMORY)
SIBLINGS = 100


def demonstrate(directory: Path, temporary: Path) -> None:
    sandbox = copy_exactly(directory, temporary / "sandbox")
    files, megabytes = len(regular_files(sandbox)), total_bytes(sandbox) / MB
    print(f"Working on a copy of {directory}: {files:,} files, {megabytes:.1f} MB\n", flush=True)
    vhs = VhsCommand(Setting(temporary, temporary / "cache", DEFAULT_VHS_PROGRAM))
    vhs.create()
    steps: dict[str, Figures] = {}

    level_page_cache(sandbox)
    steps["vhs pack: the first save"] = vhs.save(sandbox)

    edit_tree(sandbox, turn=0)
    steps["vhs pack: after an edit"] = vhs.save(sandbox)
    saved = fingerprint(sandbox)

    restored = temporary / "restored"
    steps["vhs restore: with an empty cache"] = vhs.with_cache(temporary / "other-cache").restore(restored)
    require_equal(saved, restored, Fidelity.EXACT)

    edit_tree(sandbox, turn=1)
    steps["vhs restore --overwrite: undo another edit"] = vhs.roll_back(sandbox)
    require_equal(saved, sandbox, Fidelity.EXACT)

    table = [["", *headings(COLUMNS)], *([step, *cells(cost, COLUMNS)] for step, cost in steps.items())]
    print(*align(table), sep="\n")
    print(f"\nBoth restored trees equal what was saved: {len(saved):,} entries, in content and metadata.")

    print(flush=True)
    try:
        try_a_mount(vhs, temporary / "mount")
        mount_siblings(vhs, sandbox, temporary)
    except UnavailableError as error:
        print(f"Not mounting {SIBLINGS} siblings: {error}")


def try_a_mount(vhs: VhsCommand, directory: Path) -> None:
    need_mounts()
    with closing(VhsMount(vhs.setting)) as tool:
        try:
            tool.run(*tool.resume_commands(directory))
        except BenchmarkError as error:
            raise UnavailableError(" ".join(str(error).splitlines()[1:])) from None
        finally:
            tool.put_away(directory)


def mount_siblings(vhs: VhsCommand, sandbox: Path, temporary: Path) -> None:
    edits, places = temporary / "edits", temporary / "mounts"
    edits.mkdir()
    places.mkdir()
    siblings = Siblings(sandbox, edits)
    print(f"Mounting {SIBLINGS} siblings of it, writable, each with an edit of its own\n", flush=True)
    with closing(VhsHost(vhs.setting)) as host, closing(VhsSiblingSaver(vhs.setting)) as saver:
        host.hold(siblings, SIBLINGS, saver)
        level_page_cache(Path(vhs.repository))
        figures = crowd.measure_crowd(host, siblings, SIBLINGS, places)
    whole = figures[crowd.ALL]
    table = [
        ["All mounts, with the start of the service", f"{whole[Metric.SECONDS]:.2f} s"],
        ["One of the last mounts", f"{figures[crowd.LAST_MOUNT][Metric.SECONDS] * 1000:.1f} ms"],
        ["Processes that serve them", f"{whole[Metric.PROCESSES]:.0f}"],
        ["Memory of each, in the service and the kernel", f"{whole[Metric.MEMORY_EACH] / KIB:.0f} KiB"],
        ["Page cache when one has read some files", f"{whole[Metric.DATA_CACHE_OF_ONE] / MB:.1f} MB"],
        ["Page cache when all have read those files", f"{whole[Metric.DATA_CACHE] / MB:.1f} MB"],
    ]
    print(*align(table), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.demo",
        description="Pack a copy of a directory, edit it, save again, restore, compare, and mount siblings.",
    )
    parser.add_argument(
        "directory",
        nargs="?",
        type=Path,
        default=Path(sysconfig.get_path("purelib")),
        help="it is never modified (default: this interpreter's site-packages)",
    )
    directory = parser.parse_args().directory.resolve()
    if not directory.is_dir():
        parser.error(f"{directory} is not a directory")
    with tempfile.TemporaryDirectory(prefix="vhs-demo-") as temporary:
        demonstrate(directory, Path(temporary))


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, OSError) as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
