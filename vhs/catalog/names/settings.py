"""What users may set on a name: tags and retention."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal

from vhs.arguments.checks import whole_number
from vhs.arguments.durations import Duration, parse_lifetime
from vhs.catalog.syntax import check_tags
from vhs.format.roots import Root
from vhs.value import Value

KeepLast = int | Literal["all"]


class Settings(Value):
    """Checked changes to a name. Whatever they do not mention stays as it is."""

    tags: Mapping[str, str]
    untag: frozenset[str]
    retention: Mapping[str, int | None]  # By the field of `Root`.

    @staticmethod
    def check(
        tags: Mapping[str, str] | None,
        keep_last: KeepLast | None,
        expires: Duration | None,
        untag: Iterable[str] = (),
    ) -> Settings:
        retention: dict[str, int | None] = {}
        if keep_last == "all":
            retention["keep_last"] = None
        elif keep_last is not None:
            retention["keep_last"] = whole_number(keep_last, "the number of snapshots to keep", 1, 1 << 31)
        if expires is not None:
            retention["lifetime_ns"] = parse_lifetime(expires)
        removed = frozenset(check_tags(dict.fromkeys(untag, "")))
        return Settings(tags=check_tags(tags), untag=removed, retention=retention)

    def applied_to(self, root: Root) -> Root:
        kept = {key: value for key, value in root.tags.items() if key not in self.untag}
        return root.replace(tags=check_tags({**kept, **self.tags}), **self.retention)
