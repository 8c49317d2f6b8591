"""`python -m benchmarks`."""

import argparse
import json
import sys

from benchmarks.errors import BenchmarkError
from benchmarks.inputs.shelf import InputShelf
from benchmarks.options import parse_options
from benchmarks.progress import announce
from benchmarks.report import as_json, row_as_text, totals_as_text
from benchmarks.rows.row import RowResult, run_row
from benchmarks.scratch import open_scratch
from benchmarks.targets import Level, Outcome
from benchmarks.trial import Session


def run_rows(options: argparse.Namespace, inputs: InputShelf) -> list[RowResult]:
    results = []
    with open_scratch(options.work_dir) as scratch:
        session = Session(inputs, scratch, options.vhs, options.runs)
        for row in sorted(options.rows, key=lambda row: not row.first):
            results.append(run_row(row, session, options.tools))
            print(row_as_text(results[-1]), flush=True)
            # Written after each row, so that an interrupted session keeps what it measured.
            options.json.write_text(json.dumps(as_json(results, inputs), indent=2) + "\n")
        print(totals_as_text(results), flush=True)
        announce(f"wrote {options.json}; cleaning up")
    return results


def main() -> int:
    options = parse_options()
    inputs = InputShelf(
        options.work_dir / "inputs", options.workspace, options.disk, options.debian_mirror, options.shrink
    )
    if options.build_inputs:
        for build in (inputs.workspace, inputs.package, inputs.memory, inputs.debian_root, inputs.disk):
            print(build())
        for row in options.rows:
            if row.build_own_input:
                print(row.build_own_input(inputs))
        return 0
    results = run_rows(options, inputs)
    musts = [verdict for result in results for verdict in result.verdicts() if verdict.level is Level.MUST]
    short_of_target = options.check and any(verdict.outcome is not Outcome.MET for verdict in musts)
    return 1 if short_of_target or any(result.failed for result in results) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchmarkError, OSError) as error:
        sys.exit(f"benchmarks: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
