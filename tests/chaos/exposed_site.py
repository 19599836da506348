"""A site in which every link can be cut, every clock set, and the disks of brokers and hosts filled."""

import contextlib
import errno
import shutil
import subprocess
from pathlib import Path

from tests.chaos.namespace import mount
from tests.chaos.network import CLIENT, LOOPBACK, Network
from tests.chaos.site import AGENTS, BROKERS, REPLICAS, Site

_DISKS = (*BROKERS, *AGENTS, *(f"{name}.tmp" for name in AGENTS))
_DISK_BYTES = 2**32
"""Of memory, but only what is written is taken."""


def find_libfaketime():
    folders = [*Path("/usr/lib").glob("*/faketime"), Path("/usr/lib/faketime"), Path("/usr/lib64/faketime")]
    return next((path for folder in folders if (path := folder / "libfaketimeMT.so.1").exists()), None)


class ExposedSite(Site):
    """It mounts, so it needs `namespace.enter`."""

    def __init__(self, folder, mutation=None):
        super().__init__(folder, mutation)
        self.network = Network(lambda: {name: child.process.pid for name, child in list(self.children.items())})
        self._fronts = {name: self._front(name, self._ports[name]) for name in BROKERS}
        self._controller_fronts = {name: self._front(name, self._second_ports[name]) for name in BROKERS}
        self.kafka = ",".join(f"{LOOPBACK}:{port}" for port in self._fronts.values())
        self.api_urls = self._urls_for(CLIENT)
        self._agents_urls = {name: ",".join(self._urls_for(name).values()) for name in AGENTS}
        self._true_sleep = folder / "true_sleep.so"
        source = Path(__file__).with_name("true_sleep.c")
        subprocess.run(["gcc", "-shared", "-fPIC", "-o", self._true_sleep, source], check=True)
        for name in _DISKS:
            (folder / name).mkdir()
            mount("-t", "tmpfs", "-o", f"size={_DISK_BYTES},mode=700", "tmpfs", folder / name)

    def __exit__(self, *error):
        super().__exit__(*error)
        self.network.close()
        for log in self.folder.glob("*/keepers.log"):
            shutil.copy(log, self.folder / f"{log.parent.name}-keepers.log")
        for name in _DISKS:
            mount("--lazy", self.folder / name, program="umount")

    def _front(self, name, port, caller=None):
        return self.network.front(name, port, caller, next(self._spare_ports))

    def _urls_for(self, caller):
        return {name: f"http://{LOOPBACK}:{self._front(name, self._ports[name], caller)}" for name in REPLICAS}

    def _settings(self, name):
        fronts = self._controller_fronts
        return {
            "advertised.listeners": f"PLAINTEXT://{LOOPBACK}:{self._fronts[name]},CONTROLLER://{LOOPBACK}:{fronts[name]}",
            "controller.quorum.voters": ",".join(f"{n}@{LOOPBACK}:{fronts[each]}" for n, each in enumerate(BROKERS, 1)),
            "log.cleaner.dedupe.buffer.size": 2**21,  # it is wiped for every compaction, which is every second
            "log.message.timestamp.after.max.ms": 2**62,  # or a provisioner whose date is wrong could write nothing
            "num.network.threads": 1,
            "num.io.threads": 3,
        }

    def _worker_command(self, name, python):
        """Each partition is a stream of transactions, and two cores must carry all of them through the proxy."""
        return [*super()._worker_command(name, python), "--partitions=2"]

    def _environment(self, name):
        """Only the time of day is faked, as when a clock is set. Jobs get none of their agent's variables."""
        library = find_libfaketime()
        assert library, "install Debian's faketime"
        self.set_clock(name, 0)
        return {
            **super()._environment(name),
            "LD_PRELOAD": f"{self._true_sleep}:{library}",
            "FAKETIME_TIMESTAMP_FILE": str(self.folder / f"{name}.clock"),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",  # with it, every timed wait in Java returns at once
            "NO_FAKE_STAT": "1",
        }

    def set_clock(self, name, seconds_ahead):
        draft = self.folder / f"{name}.clock.new"
        draft.write_text(f"{seconds_ahead:+d}\n")
        draft.replace(self.folder / f"{name}.clock")

    def follows_its_clock(self, name):
        with contextlib.suppress(OSError):
            return "libfaketime" in Path(f"/proc/{self.children[name].process.pid}/maps").read_text()
        return False

    @contextlib.contextmanager
    def disk_filled(self, name):
        disk = self.folder / name
        mount("-o", f"remount,size={shutil.disk_usage(disk).used + 2**22}", disk)
        try:
            with (disk / "filler").open("wb", buffering=0) as filler:
                while filler.write(bytes(2**20)):
                    pass
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        try:
            yield
        finally:
            (disk / "filler").unlink(missing_ok=True)
            mount("-o", f"remount,size={_DISK_BYTES}", disk)
