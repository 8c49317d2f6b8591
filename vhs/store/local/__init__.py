"""A store in a folder."""

from vhs.store.local.store import LocalStore

__all__ = ["LocalStore"]
