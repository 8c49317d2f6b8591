"""Measure vhs beside other tools on real inputs. Start with `python -m benchmarks --help`."""
