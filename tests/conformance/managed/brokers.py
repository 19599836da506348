"""Two brokers that allow records of 1 MiB. The first is also the controller, so the second can be lost."""

import subprocess
import uuid
from pathlib import Path

from sliceq.runtime.ports import free_ports
from sliceq_cli.stack.broker import prepare_broker
from sliceq_cli.stack.children import Child
from sliceq_cli.stack.kafka_install import class_path, kafka_jars
from tests.support.processes import accepts_connections, eventually

_SETTINGS = {
    "message.max.bytes": 1 << 20,
    "offsets.topic.replication.factor": 2,
    "transaction.state.log.replication.factor": 2,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 3000,
}


class Brokers:
    def __init__(self, folder):
        self._folder, self._cluster, self._running = folder, uuid.uuid4(), {}
        self._controller_port, first, second, self.spare_port, self.another_port = free_ports(5)
        self.ports = {1: first, 2: second}
        self.bootstrap = ",".join(f"127.0.0.1:{port}" for port in (first, second, self.spare_port))
        policy = Path(__file__).with_name("SmallRecords.java")
        subprocess.run(["javac", "-proc:none", "-cp", class_path(kafka_jars()), "-d", folder, policy], check=True)

    def start(self, node):
        folder, port, settings = self._folder / str(node), self.ports[node], {**_SETTINGS, "node.id": node}
        if node == 2:
            settings |= {"process.roles": "broker", "listeners": f"PLAINTEXT://127.0.0.1:{port}"}
        command = prepare_broker(folder, port, self._controller_port, settings, self._cluster)
        command[command.index("-cp") + 1] += f":{self._folder}"
        command += ["--override", "create.topic.policy.class.name=SmallRecords"]  # formatting would not find it
        self._running[node] = Child("kafka", command, self._folder / f"{node}.log", folder)
        eventually(lambda: accepts_connections(port), 120)

    def kill(self, *nodes):
        for node in nodes or list(self._running):
            self._running[node].process.kill()
            self._running.pop(node).await_end()
