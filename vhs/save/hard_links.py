"""Groups of hard links that an edit to a manifest has split or moved. Each entry holds its group's size."""

from __future__ import annotations

from collections.abc import Mapping

from vhs import _core
from vhs.format.records import Record
from vhs.manifest.cursor import Cursor, Row, row_at

Group = dict[bytes, Row]  # By key.


def changed_groups(base: Cursor, removed: Mapping[bytes, Record], moved: Mapping[bytes, Row]) -> list[Group]:
    """Find what is left of each group that has lost or moved a member. `moved` is by the new keys."""
    gone: dict[int, list[Record]] = {}
    for record in removed.values():
        if record.link_count:
            gone.setdefault(record.link_group, []).append(record)
    members: dict[int, Group] = {group: {} for group in gone}
    for key, row in moved.items():
        if row.record.link_count:
            members.setdefault(row.record.link_group, {})[key] = row
    # Nothing leads from one link to the others, so those still in place take a look at every page.
    if any(group not in gone or len(gone[group]) < gone[group][0].link_count for group in members):
        for table in base.tables():
            for row in (row_at(table, index) for index in _core.linked_entries(table)):
                if row.record.link_group in members and row.record.key not in removed:
                    members[row.record.link_group][row.record.key] = row
    return list(filter(None, members.values()))


def regrouped(group: Group) -> Group:
    """Count and name a group again."""
    name, count = _core.link_group(min(group), len(group)), len(group) if len(group) > 1 else 0
    return {
        key: Row(row.record._replace(link_group=name, link_count=count), row.data)
        for key, row in group.items()
    }
