"""What some tests need of the machine. Without it they are skipped, except in CI, where they fail."""

import os
import shutil

import pytest


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def need_root():
    need(os.geteuid() == 0, "root")


def need_program(*names):
    for name in names:
        need(shutil.which(name), f"the program {name}")
