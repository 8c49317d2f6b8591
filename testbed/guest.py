"""A real guest: QEMU under TCG, with Debian's cloud kernel and busybox, and no network.

Its memory, disk and device state are three plain files. It has its disk on /disk, and a tmpfs on /ram.
.ci/install-guest installs what it needs.
"""

from __future__ import annotations

import json
import os
import re
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

_FILES = Path(__file__).resolve().parent.parent / ".tools/guest"
KERNEL = _FILES / "vmlinuz"
_QEMU = "qemu-system-x86_64"
_KERNEL_OPTIONS = "console=ttyS0 quiet loglevel=1 panic=-1 mitigations=off no_timer_check nosoftlockup"
_WAIT_SECONDS = 100.0


class GuestError(RuntimeError):
    """QEMU or the guest failed, or did not answer."""


def is_installed() -> bool:
    return KERNEL.exists() and all(map(shutil.which, (_QEMU, "busybox", "mkfs.ext4")))


def write_initramfs(path: Path) -> Path:
    with tempfile.TemporaryDirectory() as folder:
        (top := Path(folder) / "top").mkdir()
        (top / "bin").mkdir()
        shutil.copy(shutil.which("busybox") or "", top / "bin/busybox")
        shutil.copy(Path(__file__).with_name("guest_init.sh"), top / "init")
        (top / "init").chmod(0o755)
        for module in _FILES.glob("*.ko*"):
            shutil.copy(module, top)
        names = "\n".join(str(each.relative_to(top)) for each in sorted(top.rglob("*")))
        archive = ["busybox", "cpio", "-o", "-H", "newc"]
        path.write_bytes(
            subprocess.run(archive, cwd=top, input=names.encode(), capture_output=True, check=True).stdout
        )
    return path


def make_disk(path: Path, size: str = "64M") -> None:
    options = ["-q", "-E", "lazy_itable_init=0,lazy_journal_init=0"]
    subprocess.run(["mkfs.ext4", *options, path, size], check=True, capture_output=True)


class Pipes:
    """The two named pipes of QEMU's `pipe:STEM`, which are made if they are missing."""

    def __init__(self, stem: Path) -> None:
        self._buffer = b""
        self._in, self._out = (self._open(Path(f"{stem}.{end}")) for end in ("in", "out"))

    @staticmethod
    def _open(path: Path) -> int:
        if not path.exists():
            os.mkfifo(path)
        return os.open(path, os.O_RDWR)

    def send(self, line: str) -> None:
        os.write(self._in, f"{line}\n".encode())

    def receive(self, has_failed: Callable[[], object] = bool) -> str:
        deadline = time.monotonic() + _WAIT_SECONDS
        while b"\n" not in self._buffer:
            if select.select([self._out], [], [], 0.1)[0]:
                self._buffer += os.read(self._out, 1 << 16)
            elif (failure := has_failed()) or time.monotonic() > deadline:
                raise GuestError(f"QEMU gave no answer: {failure or self._buffer!r}")
        line, _, self._buffer = self._buffer.partition(b"\n")
        return line.decode(errors="replace").strip()

    def close(self) -> None:
        os.close(self._in)
        os.close(self._out)


class Console(Pipes):
    """A guest's serial port, on which it takes shell commands."""

    def run(self, command: str, has_failed: Callable[[], object] = bool) -> str:
        self.send(command)
        return self.output(has_failed)

    def output(self, has_failed: Callable[[], object] = bool) -> str:
        """Wait until a command, or the boot, has ended. Raise unless it has succeeded."""
        lines = []
        while not (status := re.fullmatch(r"status (\d+)", line := self.receive(has_failed))):
            lines.append(line)
        if status[1] != "0":
            raise GuestError(f"the guest's command failed: {lines}")
        return "\n".join(lines)


class Guest:
    """One QEMU, which ends with the context. With a `state` it resumes, and otherwise it boots.

    One that boots writes to its `memory` file, and one that resumes maps that privately. Without a file, its
    memory is its own, and its state is that of `migrate`.
    """

    def __init__(
        self, memory: Path | int, disk: Path, state: Path | None = None, disk_format: str = "raw"
    ) -> None:
        self.memory_bytes = memory if isinstance(memory, int) else memory.stat().st_size
        with ExitStack() as stack:
            self._folder = folder = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="vhs-guest-"))
            )
            self._monitor, self._console = Pipes(folder / "qmp"), Console(folder / "tty")
            stack.callback(self._monitor.close)
            stack.callback(self._console.close)
            with (folder / "log").open("wb") as log:
                command = self._command(memory, disk, disk_format, resumes=state is not None)
                self._process = stack.enter_context(
                    subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
                )
            stack.callback(self._process.kill)
            self.pid = self._process.pid
            self._monitor.receive(self._failure)
            self.ask("qmp_capabilities")
            if state:
                self._migrate("migrate-incoming", state)
                self.go_on()
            else:
                self._console.output(self._failure)
            self._stack = stack.pop_all()

    def _command(self, memory: Path | int, disk: Path, disk_format: str, resumes: bool) -> list[str]:
        def escaped(path: Path) -> str:
            return str(path).replace(",", ",,")

        backend = "ram"
        if isinstance(memory, Path):
            sharing = "share=off,readonly=on,rom=off" if resumes else "share=on"
            backend = f"file,mem-path={escaped(memory)},{sharing}"
        return [
            *(_QEMU, "-accel", "tcg,tb-size=32", "-nodefaults", "-display", "none", "-no-reboot"),
            *("-machine", "pc,memory-backend=ram,suppress-vmdesc=on", "-m", f"{self.memory_bytes}B"),
            *("-object", f"memory-backend-{backend},id=ram,size={self.memory_bytes}"),
            *("-drive", f"file={escaped(disk)},format={disk_format},if=virtio"),
            *(
                "-kernel",
                str(KERNEL),
                "-initrd",
                str(write_initramfs(self._folder / "initramfs")),
                "-append",
                _KERNEL_OPTIONS,
            ),
            *("-qmp", f"pipe:{self._folder}/qmp", "-serial", f"pipe:{self._folder}/tty"),
            *("-global", "migration.send-configuration=off", *("-incoming", "defer") * resumes),
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def _failure(self) -> str | None:
        status = self._process.poll()
        return None if status is None else f"it ended with {status}: {(self._folder / 'log').read_text()}"

    def run(self, command: str) -> str:
        """Run a line of shell in the guest, and give its output."""
        return self._console.run(command, self._failure)

    def ask(self, command: str, **arguments: object) -> Any:
        """Make a request of QEMU's monitor."""
        self._monitor.send(json.dumps({"execute": command, "arguments": arguments}))
        while "return" not in (reply := json.loads(self._monitor.receive(self._failure))):
            if "error" in reply:
                raise GuestError(f"{command}: {reply['error']['desc']}")
        return reply["return"]

    def pause(self, state: Path) -> None:
        """Stop the guest, and write the state of its devices."""
        self.ask("stop")
        self.ask("xen-save-devices-state", filename=str(state), live=False)

    def migrate(self, state: Path) -> None:
        """Stop the guest, and write that state with all of its memory."""
        self.ask("stop")
        self.ask("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        self._migrate("migrate", state)

    def _migrate(self, command: str, state: Path) -> None:
        self.ask(command, uri=f"file:{state}")
        while (status := self.ask("query-migrate").get("status")) != "completed":
            if status == "failed":
                raise GuestError(f"{command} failed: {(self._folder / 'log').read_text()}")
            time.sleep(0.001)

    def go_on(self) -> None:
        self.ask("cont")

    def read_all_memory(self) -> None:
        self.ask("pmemsave", val=0, size=self.memory_bytes, filename=os.devnull)
