"""The base of vhs's frozen, typed values.

It does the job of `dataclasses`, whose import and class building would add a fifth to a small save.
"""

from __future__ import annotations

from typing import Any, ClassVar, Self, dataclass_transform


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Value:
    """A record. Fields are annotations, given by keyword; those that start with `_` are not compared."""

    _fields: ClassVar[tuple[str, ...]] = ()
    _hidden: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        cls._fields = (*cls._fields, *cls.__annotations__)
        cls._hidden = tuple(name for name in cls._fields if name.startswith("_"))

    def __init__(self, **fields: Any) -> None:
        for name in self._fields:
            try:
                self.__dict__[name] = fields.pop(name) if name in fields else getattr(type(self), name)
            except AttributeError:
                raise TypeError(f"{type(self).__name__} needs {name}") from None
        if fields:
            raise TypeError(f"{type(self).__name__} has no field {next(iter(fields))}")

    def replace(self, **changes: Any) -> Self:
        if unknown := changes.keys() - self.__dict__.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}")
        changed = object.__new__(type(self))  # `__init__` would take the fields one at a time.
        changed.__dict__.update(self.__dict__, **changes)
        return changed

    def as_dict(self) -> dict[str, Any]:
        """The fields, by name. Nested values stay as they are."""
        fields = self.__dict__.copy()
        for name in self._hidden:
            fields.pop(name, None)
        return fields

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and type(other) is type(self) and other.as_dict() == self.as_dict()

    def __hash__(self) -> int:
        return hash(tuple(value for value in self.as_dict().values() if type(value).__hash__ is not None))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.as_dict().items())
        return f"{type(self).__name__}({fields})"


class FrozenTags(dict[str, str]):
    """A read-only `dict`, so that it still compares with one and goes into JSON."""

    def _refuse(self, *arguments: object, **keywords: object) -> Any:
        raise TypeError("these tags are read-only")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type[FrozenTags], tuple[dict[str, str]]]:
        return FrozenTags, (dict(self),)
