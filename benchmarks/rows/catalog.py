"""Every row, in the order in which they are shown."""

from benchmarks.rows import (
    ageing,
    containers,
    disk,
    encryption,
    fork,
    guests,
    history,
    host,
    http,
    images,
    loop,
    mount_changes,
    mounts,
    s3,
    siblings,
    sizes,
    snapshots,
    threads,
    vm,
    workspace,
)

ALL_ROWS = tuple(
    row
    for subject in (
        workspace,
        disk,
        vm,
        s3,
        mounts,
        siblings,
        mount_changes,
        host,
        http,
        images,
        guests,
        fork,
        history,
        containers,
        encryption,
        loop,
        threads,
        ageing,
        snapshots,
        sizes,
    )
    for row in subject.ROWS
)
ALL_TOOL_NAMES = tuple(dict.fromkeys(tool.name for row in ALL_ROWS for tool in row.tools))
