"""Keep one `vhs.Repository` open, as a sandbox backend does: `vhs_library_worker.py REPOSITORY NAME`.

For each line of JSON, it calls `pack` with those arguments and prints the seconds that the call took.
"""

import json
import sys
import time

import vhs


def main(location: str, name: str) -> None:
    with vhs.Repository.open(location, create=True) as repository:
        for line in sys.stdin:
            arguments = json.loads(line)
            started = time.perf_counter()
            repository.pack(**arguments, name=name)
            print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
