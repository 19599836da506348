"""Mounts and processes of the run's own, which the machine never sees and which end with the run."""

import os
import subprocess
import sys

_MARK = "SLICEQ_CHAOS_NAMESPACE"


def enter():
    """Starts this program afresh in new namespaces, unless it is there already."""
    if _MARK in os.environ:
        mount("-t", "tmpfs", "tmpfs", "/dev/shm")  # libfaketime names files there by pid, and leaves them when killed
        return
    as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    unshare = ["unshare", *as_root, "--mount", "--propagation=private", "--pid", "--kill-child", "--mount-proc"]
    reaping_orphans = ["sh", "-c", '"$@"; exit', "sh"]
    environment = {**os.environ, _MARK: _mounts()}
    os.execvpe("unshare", [*unshare, *reaping_orphans, sys.executable, *sys.orig_argv[1:]], environment)


def mount(*arguments, program="mount"):
    assert os.environ.get(_MARK, _mounts()) != _mounts(), "the machine's own mounts are left alone"
    subprocess.run([program, *map(str, arguments)], check=True)


def _mounts():
    return os.readlink("/proc/self/ns/mnt")  # noqa: PTH115
