"""The embedded broker: Apache Kafka as one KRaft node on loopback."""

import base64
import subprocess
import uuid
from collections.abc import Mapping
from pathlib import Path

from sliceq import SliceqError
from sliceq.runtime.ports import LOOPBACK
from sliceq_cli.stack.credentials import write_privately
from sliceq_cli.stack.kafka_install import class_path, find_java, kafka_jars

_JVM_OPTIONS = [
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",  # starts sooner, and the Python side is the slower one
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:+DisableAttachMechanism",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ssXXX",
]
_SETTINGS: dict[str, object] = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "log.dirs": "log",
    "log.flush.interval.messages": 1,  # a lone broker has no replica to recover from, so it must fsync
    "log.cleaner.dedupe.buffer.size": 32 * 1024 * 1024,
    "auto.create.topics.enable": "false",  # a producer that comes early must not create one with wrong settings
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
}
_PROPERTIES = "server.properties"

USER, PRODUCER = "sliceq", "producer"
PASSWORD_VARIABLES = {USER: "SLICEQ_BROKERS_PASSWORD", PRODUCER: "SLICEQ_PRODUCERS_PASSWORD"}


def _plain_logins(*users: str) -> str:
    passwords = {user: f'"${{env:{variable}}}"' for user, variable in PASSWORD_VARIABLES.items()}
    own, admitted = f'username="{USER}" password={passwords[USER]}', (f"user_{u}={passwords[u]}" for u in users)
    return f"org.apache.kafka.common.security.plain.PlainLoginModule required {own} {' '.join(admitted)};"


SECURED: dict[str, object] = {
    "config.providers": "env",
    "config.providers.env.class": "org.apache.kafka.common.config.provider.EnvVarConfigProvider",
    "listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
    "inter.broker.listener.name": "PLAINTEXT",
    "sasl.enabled.mechanisms": "PLAIN",
    "sasl.mechanism.inter.broker.protocol": "PLAIN",
    "sasl.mechanism.controller.protocol": "PLAIN",
    "listener.name.controller.plain.sasl.jaas.config": _plain_logins(USER),
    "listener.name.plaintext.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
    "listener.name.plaintext.plain.sasl.jaas.config": _plain_logins(USER, PRODUCER),
    "listener.name.plaintext.scram-sha-512.sasl.jaas.config": (
        "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    ),
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": f"User:{USER}",
}
"""Settings for `extra`. The controller's port asks too: it takes changes to the broker's settings."""


def prepare_broker(
    folder: Path,
    port: int,
    controller_port: int,
    extra: Mapping[str, object] = {},
    cluster: uuid.UUID | None = None,
    jars: list[Path] | None = None,
) -> list[str]:
    """Formats `folder` if it is new, and gives the command that runs the broker in it."""
    java = [find_java(), *_JVM_OPTIONS, "-cp", class_path(jars or kafka_jars())]
    settings = {
        **_SETTINGS,
        "listeners": f"PLAINTEXT://{LOOPBACK}:{port},CONTROLLER://{LOOPBACK}:{controller_port}",
        "advertised.listeners": f"PLAINTEXT://{LOOPBACK}:{port}",
        "controller.quorum.voters": f"1@{LOOPBACK}:{controller_port}",
        **extra,
    }
    folder.mkdir(exist_ok=True)
    write_privately(folder / _PROPERTIES, "".join(f"{key}={value}\n" for key, value in settings.items()))
    if not (folder / "log" / "meta.properties").exists():
        cluster_id = base64.urlsafe_b64encode((cluster or uuid.uuid4()).bytes).decode().rstrip("=")
        formatting = [*java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "-c", _PROPERTIES]
        result = subprocess.run(formatting, cwd=folder, capture_output=True, text=True, check=False, umask=0o077)
        if result.returncode != 0:
            raise SliceqError(f"Kafka could not format {folder}: {(result.stderr + result.stdout).strip()[:300]}")
    return [*java, "kafka.Kafka", _PROPERTIES]
