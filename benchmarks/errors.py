"""Failures that the harness reports in one message, without a traceback."""


class BenchmarkError(Exception):
    """A measurement could not be made, or cannot be trusted."""


class UnavailableError(BenchmarkError):
    """This machine lacks a program or a privilege. Nothing is broken, but nothing was shown either."""
