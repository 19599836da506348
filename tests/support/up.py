"""`sliceq up` as a user starts it."""

import json
import subprocess

import psutil

from sliceq.runtime.ports import free_ports
from tests.support.processes import SLICEQ, eventually, is_gone, is_ready


class Up:
    """Each start has new ports."""

    def __init__(self, folder, locations, *flags, program=SLICEQ, port=None):
        free_port, grpc_port, kafka_port = free_ports(3)
        port = port or free_port
        self.grpc_address = f"127.0.0.1:{grpc_port}"
        self.url, self.kafka, self.log = f"http://127.0.0.1:{port}", f"127.0.0.1:{kafka_port}", folder / "up.log"
        self.data = folder / "data"
        self.arguments = ["up", "--data", self.data, *flags]
        if locations:
            (folder / "fleet.yaml").write_text(json.dumps({"locations": locations}))
            self.arguments += ["--fleet", folder / "fleet.yaml"]
        with self.log.open("w") as log:
            ports = ["--port", str(port), "--grpc-port", str(grpc_port), "--kafka-port", str(kafka_port)]
            self.process = subprocess.Popen([program, *self.arguments, *ports], stdout=log, stderr=log)

    def __enter__(self):
        try:
            eventually(lambda: self._has_started() and is_ready(self.url), 180)
        except BaseException:
            self.__exit__()
            raise
        return self

    def refusal(self):
        """What it says last, where it must not start."""
        try:
            assert self.process.wait(180) == 1
        finally:
            self.process.kill()
        return self.log.read_text().splitlines()[-1]

    def secret(self, name):
        return (self.data / name).read_text().strip()

    def _has_started(self):
        assert self.process.poll() is None, self.log.read_text()
        return "is ready" in self.log.read_text()

    def __exit__(self, *_):
        if self.process.poll() is None:
            children = self.children()
            self.process.terminate()
            assert self.process.wait(60) == 0
            eventually(lambda: all(is_gone(child.pid) for child in children), 10)

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def child(self, word):
        """Of those that it started itself. A job's processes may end while they are looked at."""
        (child,) = (child for child in psutil.Process(self.process.pid).children() if word in child.cmdline())
        return child
