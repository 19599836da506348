"""Disks that fill and mounts that break, in a mount namespace that nothing else sees."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest


@contextlib.contextmanager
def _mounted(folder, kind, options, descriptor=None):
    """Gives the path by which root reaches the mount from outside its namespace."""
    folder.mkdir()
    descriptors = [descriptor] if descriptor else []
    closing = "".join(f"exec {each}>&-; " for each in descriptors)
    script = f'mount -i -t {kind} -o {options} sliceq-test "$0" || exit; {closing}echo mounted; read _'
    command = ["unshare", "--mount", "bash", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=descriptors) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine does not allow the mount")
        yield Path(f"/proc/{holder.pid}/root{folder}")


def small_disk(folder):
    return _mounted(folder, "tmpfs", "size=1m,nr_inodes=200,mode=1777")


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(2**21))
    return disk / "filler"


@contextlib.contextmanager
def broken_mount(folder, hangs=False):
    """A FUSE mount whose server has died, or never answers."""
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("this machine has no FUSE")
    with Path("/dev/fuse").open("r+b", buffering=0) as server:
        options = f"fd={server.fileno()},rootmode=40000,user_id=0,group_id=0,allow_other"
        with _mounted(folder, "fuse", options, server.fileno()) as path:
            if not hangs:
                server.close()
            yield path
