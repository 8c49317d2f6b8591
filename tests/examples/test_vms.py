"""The recipes in docs/vms.md: QEMU's with a real guest, and Firecracker's with a stand-in for that."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from testbed import guest
from tests.examples.blocks import all_blocks
from tests.support.mounts import Mounts, need_mounts
from tests.support.needs import need, need_program
from tests.support.trees import write_tree

PAGE = 4096

# The guest's memory is the file `ram`, and `dirty` lists the pages written since the last snapshot.
# While the file `broken` holds the word `api` or `vhs`, that step fails.
MACHINE = r"""
vhs() { ! grep -qs vhs broken && "$PYTHON" -m vhs "$@" --quiet; }
copy_page() { dd if=ram of="$2" bs=4096 skip="$1" seek="$1" count=1 conv=notrunc status=none; }
guest_writes() {
  printf "$2" | dd of=ram bs=4096 seek="$1" conv=notrunc status=none
  echo "$1" >>dirty
}
api() {
  [[ $2 == /snapshot/create ]] || return 0
  ! grep -qs api broken || return 22
  [[ $3 =~ \"mem_file_path\":\ \"([^\"]*) ]] && local file=${BASH_REMATCH[1]}
  truncate --reference=ram "$file"
  if [[ $3 == *'"Full"'* ]]; then seq 0 3 >dirty; fi
  for page in $(cat dirty); do copy_page "$page" "$file"; done
  : >dirty
}
"""


@pytest.mark.parametrize("broken", ["api", "vhs"])
def test_the_saves_after_a_failed_one_have_the_guests_memory(repo, tmp_path, broken):
    need_program("bash")
    (recipe,) = (block for block in all_blocks() if "save_vm()" in block.text)
    top = write_tree(tmp_path / "vm", {"ram": b"-" * 4 * PAGE, "rootfs.ext4": "disk", "vm.state": "state"})
    turns = f"""
        set -e
        save_vm
        guest_writes 1 stale; echo {broken} >broken
        if save_vm; then exit 1; fi
        guest_writes 1 fresh; guest_writes 2 second; rm broken
        save_vm
        guest_writes 3 third
        save_vm
    """
    environment = os.environ | {"VHS_REPO": repo.location, "PYTHON": sys.executable}
    subprocess.run(["bash", "-c", recipe.text + MACHINE + turns], cwd=top, env=environment, check=True)
    assert repo.cat("vm-1", "memory") == (top / "ram").read_bytes()
    assert (top / "mem.diff").read_bytes().count(0) == 3 * PAGE  # The last save was a diff again.


@pytest.mark.timeout(300)
def test_the_qemu_recipe_forks_a_fork(repo, tmp_path):
    need_mounts()
    need(guest.is_installed(), "QEMU and a kernel, from .ci/install-guest")
    (recipe,) = (block for block in all_blocks() if "fork_vm()" in block.text)
    (top := tmp_path / "vms").mkdir()
    guest.make_disk(top / "disk")
    machine = (
        f"-nodefaults -display none -kernel {guest.KERNEL} -initrd {guest.write_initramfs(top / 'initramfs')}"
    )
    prelude = f'{recipe.text}\nvhs() {{ "{sys.executable}" -m vhs "$@" --quiet; }}\n'

    def run(*words):
        options = f"{machine} -append console=ttyS0 -serial pipe:{words[-1]}-tty"
        environment = os.environ | {"VHS_REPO": repo.location, "MACHINE": options}
        subprocess.run(
            ["sh", "-c", prelude + " ".join(words)], cwd=top, env=environment, check=True, timeout=100
        )

    def start(*words):
        console = running.enter_context(closing(guest.Console(top / f"{words[-1]}-tty")))
        run(*words)
        return console

    def end_guests():
        for file in top.glob("*.pid"):
            os.kill(int(file.read_text()), signal.SIGKILL)

    with Mounts(repo, tmp_path), ExitStack() as running:
        running.callback(end_guests)
        (base := start("boot_base", "base")).output()
        base.run("echo base >/ram/log; echo base >/disk/log")
        run("save_base", "base")
        (child := start("fork_vm", "base", "child")).run(
            "echo child >>/ram/log; echo child >>/disk/log; sync"
        )
        run("save_fork", "child")
        child.run("echo later >>/ram/log")
        seen = start("fork_vm", "child", "grandchild").run(
            "dmesg -n 1; echo 3 >/proc/sys/vm/drop_caches; cat /ram/log /disk/log"
        )
        assert seen.split() == ["base", "child"] * 2
