"""libFuzzer, through atheris, on one target after another. `python -m tests.sanitizers fuzz` starts this."""

import importlib
import io
import logging
import os
import re
import sys
import tempfile
import traceback
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

import atheris

from tests.sanitizers import cores

FOUND = cores.TOP / "build/fuzz"

_PARSERS = (
    "vhs/format/*.py",
    "vhs/archive/**/*.py",
    "vhs/cache/[is]*.py",
    "vhs/manifest/cursor.py",
    "vhs/manifest/pages.py",
    "vhs/store/bundle.py",
    "vhs/store/location.py",
    "vhs/store/s3/address.py",
    "vhs/store/s3/conditions.py",
    "vhs/store/s3/etags.py",
    "vhs/arguments/images.py",
    "vhs/arguments/json_objects.py",
    "vhs/arguments/patterns.py",
    "vhs/history/lines.py",
    "vhs/host/http/credentials.py",
    "vhs/host/http/fields.py",
    "vhs/mount/views/nodes.py",
    "vhs/mount/views/prefetch.py",
    "vhs/mount/state/record.py",
    "vhs/mount/state/version.py",
    "vhs/mount/service/orders.py",
    "vhs/mount/service/wire.py",
    "vhs/mount/blocks/held_blocks.py",
    "vhs/mount/blocks/held_pages.py",
    "vhs/mount/blocks/written_blocks.py",
    "vhs/runtime/mount_table.py",
    "vhs/save/sources/mappings.py",
)


def parser_modules(patterns=_PARSERS):
    """List the modules that patterns match. Exit if one matches none, or a moved parser would go unguided."""
    modules = []
    for pattern in patterns:
        if not (paths := [path for path in cores.TOP.glob(pattern) if path.stem != "__init__"]):
            sys.exit(f"no module matches {pattern}; update _PARSERS in {__file__}")
        modules += (".".join(path.relative_to(cores.TOP).with_suffix("").parts) for path in paths)
    return modules


def _instrument():
    """Instrument only the parsers, since each module takes a while."""
    modules = parser_modules()
    with redirect_stderr(io.StringIO()), atheris.instrument_imports(include=modules):
        for module in modules:
            importlib.import_module(module)


def _fuzz(name, seconds, scratch):
    from tests.fuzz.bench import Bench
    from tests.fuzz.targets import TARGETS, survive

    seeds, run = TARGETS[name](Bench(scratch))
    # Seeds hold this run's random IDs, so they are not kept with the corpus.
    for folder in (FOUND / name, scratch / "seeds"):
        folder.mkdir(exist_ok=True)
    for number, seed in enumerate(seeds):
        (scratch / "seeds" / str(number)).write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-timeout=60", "-rss_limit_mb=2048", "-max_len=16384"]
    flags = [*limits, f"-artifact_prefix={FOUND}/{name}-", "-print_final_stats=1", "-print_funcs=0"]
    atheris.Setup([name, *flags, str(FOUND / name), str(scratch / "seeds")], partial(survive, run))
    atheris.Fuzz()


def _passes(name, seconds):
    """Fuzz a target in a fork, since libFuzzer ends its process and instrumenting is slow."""
    log = FOUND / f"{name}.log"
    with tempfile.TemporaryDirectory(prefix="vhs-fuzz-") as scratch:
        if not (child := os.fork()):
            try:
                file = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
                os.dup2(file, 1), os.dup2(file, 2)
                _fuzz(name, seconds, Path(scratch))
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        _, status, usage = os.wait4(child, 0)
    text = log.read_text(errors="replace")
    if status or not (done := re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", text)):
        print(f"{name} failed; {log} ends:\n{text[-6000:]}", flush=True)
        return False
    spent = usage.ru_utime + usage.ru_stime
    print(f"{name:16} {int(done[1]):9,} inputs {int(done[2]):6,} edges {spent:6.0f} s of CPU", flush=True)
    return True


def main(seconds, share, shares, *names):
    cores.adopt()
    _instrument()
    from tests.fuzz.targets import TARGETS

    if unknown := set(names) - TARGETS.keys():
        sys.exit(f"there is no target {min(unknown)}; choose from {', '.join(TARGETS)}")
    logging.disable()
    FOUND.mkdir(parents=True, exist_ok=True)
    results = [_passes(name, seconds) for name in list(names or TARGETS)[int(share) :: int(shares)]]
    sys.exit(not all(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
