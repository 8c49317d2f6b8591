"""Servers, a faulty relay and fixtures that the tests and benchmarks share. Not shipped."""
