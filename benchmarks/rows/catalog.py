"""Every row, in the order in which they run."""

from benchmarks.rows import disk, encryption, fork, mounts, s3, vm, workspace

ALL_ROWS = (*workspace.ROWS, *disk.ROWS, *vm.ROWS, *s3.ROWS, *mounts.ROWS, *fork.ROWS, *encryption.ROWS)
ALL_TOOL_NAMES = tuple(dict.fromkeys(tool.name for row in ALL_ROWS for tool in row.tools))
