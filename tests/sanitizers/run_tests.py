"""pytest with a sanitized core, as `cores.start` runs it."""

import sys

import pytest

from tests.sanitizers import cores

if __name__ == "__main__":
    cores.adopt()
    # A sanitizer's report goes to descriptor 2 and ends the process, so that must not be captured.
    sys.exit(pytest.main(["-q", "--capture=sys", "-p", "no:cacheprovider", *sys.argv[1:]]))
