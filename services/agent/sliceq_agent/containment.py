"""Which cgroups this machine lets the agent make."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from sliceq.model.errors import SliceqError
from sliceq_agent.keeping import device_filter
from sliceq_agent.keeping.cgroups import NULL_DEVICE, Cgroup

SUBREAPER = "subreaper"

_CONTROLLERS = ("memory", "cpuset", "devices", "pids")


def name_of(parent: Cgroup | None) -> str:
    return f"cgroup{parent.version}" if parent else SUBREAPER


def find_parent(wanted: str | None, probe_name: str) -> Cgroup | None:
    """Where to make each work's cgroup. On a hybrid host, version 1 has the controllers."""
    if wanted == SUBREAPER:
        return None
    own = dict(_own_cgroups())
    for find in (_version_1, _version_2):
        with contextlib.suppress(OSError):
            parent = find(own, probe_name)
            if parent and wanted in (None, name_of(parent)):
                parent.child(probe_name).try_out()
                return parent
    if wanted:
        raise SliceqError(f"This host gives the agent no {wanted}; run it as root, or leave out --containment.")
    return None


def _own_cgroups() -> Iterator[tuple[str, tuple[Path, Path]]]:
    """By controller, with "" for version 2: where it is mounted, and the folder that this process is in."""
    paths = {}
    with contextlib.suppress(FileNotFoundError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            paths.update(dict.fromkeys(controllers.split(","), Path(path)))
    for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        fields = line.split(" ")
        root, mount, kind, options = Path(fields[3]), Path(fields[4]), fields[-3], fields[-1]
        for controller in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, []):
            if controller in paths and paths[controller].is_relative_to(root):
                yield controller, (mount, mount / paths[controller].relative_to(root))


def _version_1(own: dict[str, tuple[Path, Path]], _probe_name: str) -> Cgroup | None:
    folders = {each: str(own[each][1]) for each in _CONTROLLERS if each in own and os.access(own[each][1], os.W_OK)}
    return Cgroup(version=1, folders=folders) if "memory" in folders else None


def _version_2(own: dict[str, tuple[Path, Path]], probe_name: str) -> Cgroup | None:
    """Beside the agent's own, since a cgroup that has processes cannot pass controllers down."""
    if "" not in own:
        return None
    mount, folder = own[""]
    parent = folder if folder == mount else folder.parent
    if not os.access(parent / "cgroup.procs", os.W_OK):
        return None
    for controller in ("memory", "cpuset", "pids"):
        with contextlib.suppress(OSError):
            (parent / "cgroup.subtree_control").write_text(f"+{controller}")
    able = {"", *{"memory", "cpuset", "pids"}.intersection((parent / "cgroup.subtree_control").read_text().split())}
    (probe := parent / probe_name).mkdir(exist_ok=True)
    with contextlib.suppress(OSError):
        device_filter.deny(probe, [NULL_DEVICE])
        able.add("devices")
    probe.rmdir()
    return Cgroup(version=2, folders=dict.fromkeys(able, str(parent)))
