"""The command's entry point."""

import gc


def run() -> None:
    gc.set_threshold(100_000)  # A command is short and makes few cycles, least of all in its imports.
    import argparse

    # vhs's own messages are in English, and looking for translations of argparse's takes milliseconds.
    argparse._ = str  # type: ignore[attr-defined]
    from vhs.cli import main

    main.run()


if __name__ == "__main__":
    run()
