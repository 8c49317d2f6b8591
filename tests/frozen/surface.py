"""The library's names and the commands' flags, as facts: pairs of a subject and one thing that is true of it.

Whatever a caller must give stands in one fact, so that a new required argument shows as a change.
"""

import argparse
import inspect
import re
import sys
import typing
from importlib import import_module
from pathlib import Path

import vhs
from vhs.cli.main import COMMANDS
from vhs.cli.options import Parser, add_common_options

_PROTOCOLS = ("__enter__", "__exit__", "__iter__", "__len__", "__getitem__")


def library():
    exported = {name: getattr(vhs, name) for name in vhs.__all__}
    for name, thing in exported.items():
        yield "library vhs", name
        subject = f"library vhs.{name}"
        if not inspect.isclass(thing):
            yield from ((subject, fact) for fact in _call(thing))
            continue
        bases = [base for base in thing.__mro__[1:] if base in exported.values() or _is_builtin_error(base)]
        yield from ((subject, f"derives from {base.__name__}") for base in bases)
        if issubclass(thing, vhs.VhsError):
            yield subject, f"exit_status = {thing.exit_status}"
        inherited = {fact for base in bases for fact in _members(base)}
        for member, fact in _members(thing):
            if (member, fact) not in inherited:
                yield f"{subject}.{member}" if member else subject, fact
    sources = "".join(path.read_text() for path in Path(vhs.__file__).parent.rglob("*.py"))
    yield from (("library environment", name) for name in re.findall(r'"(VHS_[A-Z_]+)"', sources))


def _is_builtin_error(base):
    return base.__module__ == "builtins" and issubclass(base, Exception)


def _members(cls):
    """Pairs of a method's name, or None for the class itself, and a fact."""
    own = [base for base in cls.__mro__ if base.__module__.startswith("vhs")]
    for base in own:
        annotations = inspect.get_annotations(base)
        assigned = re.findall(r"self\.([a-z]\w*) =", inspect.getsource(base))
        for name in [*annotations, *vars(base), *assigned]:
            if name.startswith("_") and name not in _PROTOCOLS:
                continue
            member = inspect.getattr_static(cls, name, None)
            if name in annotations:
                yield None, f"{name}: {annotations[name]}"
                yield from (
                    (None, f"{name} may be {value!r}") for value in _literals(base, annotations[name])
                )
            elif isinstance(member, property):
                yield None, f"{name}: {member.fget.__annotations__['return']}"
            elif name in _PROTOCOLS or not callable(getattr(cls, name, None)):
                if name != "exit_status":
                    yield None, name
            elif base.__module__ == "vhs.value":
                yield None, f"{name}()"
            else:
                yield from ((name, fact) for fact in _call(getattr(cls, name)))


def _literals(cls, annotation):
    ahead = [
        eval(
            annotation, {name: getattr(vhs, name) for name in vhs.__all__} | vars(sys.modules[cls.__module__])
        )
    ]
    for kind in ahead:
        if typing.get_origin(kind) is typing.Literal:
            yield from typing.get_args(kind)
        else:
            ahead += typing.get_args(kind)


def _call(function):
    signature = inspect.signature(function)
    parameters = [item.replace(annotation=item.empty) for item in signature.parameters.values()]
    parameters = [item for item in parameters if item.name != "self"]
    required = inspect.Signature([item for item in parameters if item.default is item.empty])
    result = signature.return_annotation
    if hasattr(function, "__wrapped__"):  # By `contextmanager`.
        result = result.replace("Iterator[", "ContextManager[")
    for overload in typing.get_overloads(function):  # Each kind of call keeps its own result.
        yield f"{required} -> {overload.__annotations__['return']}"
    yield f"{'async ' * inspect.iscoroutinefunction(function)}{required} -> {result}"
    for position, item in enumerate(parameters, 1):
        if item.default is not item.empty:
            yield str(item) + ("" if item.kind is item.KEYWORD_ONLY else f", also in position {position}")


def commands():
    add_common_options(common := Parser())
    shared = {fact for _, fact in _options("", common, set())} - {"needs nothing"}
    yield from (("command vhs COMMAND", fact) for fact in sorted(shared))
    for command, (module, _) in COMMANDS.items():
        parser = Parser(prog=f"vhs {command}")
        getattr(import_module(f"vhs.cli.{module}"), f"configure_{command}")(parser)
        yield from _options(f"command vhs {command}", parser, shared)


def _options(subject, parser, shared):
    """argparse has no public way to list them."""
    required, position = [], 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, below in action.choices.items():
                yield from _options(f"{subject} {word}", below, shared)
            return
        if action.required:
            required.append(
                " ".join([*action.option_strings, action.metavar]) + "..." * (action.nargs == "+")
            )
        if not action.option_strings:
            position += 1
            if not action.required:
                yield subject, f"[{action.metavar}] in position {position}"
        for flag in action.option_strings:
            repeats = isinstance(action, argparse._AppendAction)
            has_default = action.default and action.default is not argparse.SUPPRESS
            fact = flag + " VALUE" * (action.nargs != 0) + ", repeatable" * repeats
            fact += f", by default {action.default}" if has_default else ""
            if fact not in shared:
                yield subject, fact
            yield from ((subject, f"{flag} {choice}") for choice in action.choices or ())
    yield subject, f"needs {' '.join(required) or 'nothing'}"
