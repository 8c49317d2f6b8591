"""Builds the C core. Everything else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

core = Extension(
    "vhs._core",
    sources=sorted(glob("cext/**/*.c", recursive=True)),
    depends=sorted(glob("cext/**/*.h", recursive=True)),
    define_macros=[("_GNU_SOURCE", "1"), ("_FILE_OFFSET_BITS", "64")],
    extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-Wextra", "-fvisibility=hidden"],
    py_limited_api=True,
)

setup(ext_modules=[core], options={"bdist_wheel": {"py_limited_api": "cp311"}})
