"""The process whose memory becomes the `memory` input: a Python heap full of syntax trees.

It prints a line whenever it has become idle, and works again for each line that it reads.
"""

import ast
import gc
import itertools
import random
import resource
import sys
import sysconfig
import warnings
from pathlib import Path

NODES_TOUCHED_A_TURN = 2000


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def main(wanted_bytes: int) -> None:
    # A collection writes to every object, which would dirty the whole heap.
    gc.disable()
    warnings.simplefilter("ignore")
    library = Path(sysconfig.get_path("stdlib"))
    nodes: list[ast.AST] = []
    for source in itertools.cycle(sorted([*library.glob("*.py"), *library.glob("*/*.py")])):
        if resident_bytes() >= wanted_bytes:
            break
        try:
            nodes.extend(node for node in ast.walk(ast.parse(source.read_bytes())) if hasattr(node, "lineno"))
        except (SyntaxError, ValueError):
            continue  # The standard library's own tests hold files that are broken on purpose.
    chooser = random.Random(0)
    print("idle", flush=True)
    for _ in sys.stdin:
        for node in chooser.sample(nodes, NODES_TOUCHED_A_TURN):
            vars(node)["lineno"] += 1
        print("idle", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
