"""Building the C core with a sanitizer, and starting Python with that build in place of the usual one."""

import fcntl
import hashlib
import importlib.util
import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TOP = Path(__file__).parents[2]
BUILD = TOP / "build/sanitizers"

_CHOSEN = "VHS_SANITIZED_CORE"
_COMMON = ["-std=gnu11", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64", "-O1", "-g", "-fPIC"]
_COMPILERS = {
    # libFuzzer needs clang's coverage counters.
    "address": ["clang", "-fsanitize=address,undefined,fuzzer-no-link", "-fno-sanitize-recover=all"],
    "thread": ["gcc", "-fsanitize=thread"],
}
_WRAPPED = (
    *("malloc", "calloc", "realloc", "aligned_alloc", "free", "mmap64", "munmap"),
    *("PyMem_Calloc", "PyMem_Free", "array_reserve", "array_extend", "array_append"),
)


def build(kind):
    """Return the path of the module, compiling only the sources that have changed."""
    sources, linking = sorted(TOP.glob("cext/**/*.c")), []
    if kind == "address":
        sources.append(Path(__file__).with_name("allocations.c"))
        linking = [f"-Wl,--wrap={name}" for name in _WRAPPED]
    command = [*_COMPILERS[kind], *_COMMON, "-I", sysconfig.get_path("include")]
    shared = b"".join(path.read_bytes() for path in (Path(__file__), *sorted(TOP.glob("cext/**/*.h"))))
    folder = BUILD / kind
    folder.mkdir(parents=True, exist_ok=True)

    def compiled(source):
        output = folder / f"{hashlib.sha256(shared + source.read_bytes()).hexdigest()[:16]}.o"
        if not output.exists():
            subprocess.run([*command, "-c", source, "-o", output], check=True)
        return output

    with open(folder / "lock", "w") as lock, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Checks that run side by side share a build.
        objects = list(pool.map(compiled, sources))
        for stale in set(folder.glob("*.o")) - set(objects):
            stale.unlink()
        # The sanitizer's runtime is preloaded rather than linked.
        subprocess.run(["gcc", "-shared", *linking, *objects, "-o", folder / "new.so"], check=True)
        return (folder / "new.so").rename(folder / "_core.so")


def start(kind, core, module, *arguments, guard_objects=True, **options):
    """Run a module that begins by calling `adopt`. `guard_objects` has ASan watch Python's own memory too."""
    environment = {**os.environ, _CHOSEN: str(core)}
    command = [sys.executable, "-m", module, *arguments]
    if kind == "address":
        atheris = Path(importlib.util.find_spec("atheris").origin)
        environment["LD_PRELOAD"] = str(atheris.parents[1] / "asan_with_fuzzer.so")
        # Python frees little at exit, so the core's leaks are counted by allocations.c instead.
        environment["ASAN_OPTIONS"] = "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=8"
        environment["UBSAN_OPTIONS"] = "print_stacktrace=1"
        environment["PYTHONMALLOC"] = "malloc" if guard_objects else "pymalloc"
    else:
        runtime = subprocess.check_output(["gcc", "-print-file-name=libtsan.so"], text=True).strip()
        environment["TSAN_OPTIONS"] = "halt_on_error=1:ignore_noninstrumented_modules=1:die_after_fork=0"
        # Before gcc 14, TSan cannot lay out its memory under the address randomisation of recent kernels.
        command = ["setarch", "--addr-no-randomize", "env", f"LD_PRELOAD={runtime}", *command]
    return subprocess.Popen(command, cwd=TOP, env=environment, **options)


def adopt():
    """Make the chosen build `vhs._core` in this process. The programs that it starts are left as they are."""
    assert "vhs" not in sys.modules
    for variable in ("LD_PRELOAD", "PYTHONMALLOC"):
        os.environ.pop(variable, None)
    spec = importlib.util.spec_from_file_location("vhs._core", os.environ.pop(_CHOSEN))
    sys.modules["vhs._core"] = importlib.util.module_from_spec(spec)
