"""Keep one `vhs.Repository` open, as a sandbox backend does: `vhs_library_worker.py REPOSITORY NAME`.

For each path that arrives as a line of JSON, it packs the path and prints the seconds that the call took.
"""

import json
import sys
import time

import vhs


def main(location: str, name: str) -> None:
    with vhs.Repository.open(location, create=True) as repository:
        for line in sys.stdin:
            source = json.loads(line)
            started = time.perf_counter()
            repository.pack(source, name=name)
            print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
