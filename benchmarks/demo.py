"""`python -m benchmarks.demo [DIRECTORY]`: the life of a sandbox, with what each step cost."""

import argparse
import sys
import sysconfig
import tempfile
from pathlib import Path

from benchmarks.compare import Fidelity, fingerprint, require_equal
from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.files import regular_files, total_bytes
from benchmarks.inputs.edits import edit_tree
from benchmarks.page_cache import level_page_cache
from benchmarks.programs import copy_exactly
from benchmarks.table import MB, align, cells, headings
from benchmarks.tools.tool import Setting
from benchmarks.tools.vhs_command import DEFAULT_VHS_PROGRAM, VhsCommand

COLUMNS = (Metric.SECONDS, Metric.SOURCE_READ, Metric.STORED, Metric.PEAK_MEMORY)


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


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.demo",
        description="Pack a copy of a directory, edit it, save again, restore and compare.",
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
