"""The rows of the benchmark, one module a group. A new group defines `ROWS` and joins `catalog.ALL_ROWS`."""
