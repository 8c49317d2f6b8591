"""A content-addressed snapshot engine for sandboxes. Start at `Repository`."""

TYPE_CHECKING = False  # As in `typing`, which is slow to import.

__version__ = "1.1.0"

if TYPE_CHECKING:
    from vhs.public import *  # noqa: F403
else:
    # Loaded on first use, so that the command can prepare for its imports, and a mount's server skip most.

    def __getattr__(name: str) -> object:
        # `from vhs import _core` and the like ask here first, perhaps while `public` is being imported.
        if name[:1].isupper() or name in ("run", "__all__"):
            from vhs import public

            globals().update({each: getattr(public, each) for each in ("__all__", *public.__all__)})
            if name in globals():
                return globals()[name]
        raise AttributeError(f"module 'vhs' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()})
