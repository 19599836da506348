"""Keeps the embedded broker running, and tells when its ports are its own."""

import contextlib
import os
import re
import secrets
from pathlib import Path

import psutil

from sliceq import SliceqError
from sliceq.log.kafka.security import Sasl, Security
from sliceq_cli.stack.broker import PASSWORD_VARIABLES, PRODUCER, SECURED, USER, prepare_broker
from sliceq_cli.stack.children import Child
from sliceq_cli.stack.credentials import kept_secret, write_privately
from sliceq_cli.stack.held_ports import HeldPort
from sliceq_cli.stack.move import move_if_needed

PRODUCERS_FILE = "producer-password"

_JAVAS_OPTIONS = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")
"""Meant for the user's other programs, and may open JMX or a debugger to anyone."""


def _checked_secret(file: Path) -> str:
    """It goes into one of Kafka's settings, between quotes."""
    if not re.fullmatch(r"[\w.+/=-]+", secret := kept_secret(file), re.ASCII):
        raise SliceqError(f"{file} must hold only letters, digits and characters of _.+/=-; delete it to get another.")
    return secret


class EmbeddedBroker(Child):
    """Anyone could take its ports while it starts. So each start has a new password, given out once it has them."""

    def __init__(self, data: Path, port: HeldPort, controller_port: HeldPort, *, is_secured: bool) -> None:
        folder = data / "kafka"
        self.password_file = (data / "kafka-password").absolute() if is_secured else None
        self.producers_password = _checked_secret(data / PRODUCERS_FILE) if is_secured else ""
        self._ports = port, controller_port
        move_if_needed(folder / "log")
        command = prepare_broker(folder, port.number, controller_port.number, SECURED if is_secured else {})
        super().__init__("kafka", command, data / "logs" / "kafka.log", folder, umask=0o077)

    def _start(self) -> None:
        self._password, self._has_ports = f"sliceq_{secrets.token_urlsafe(32)}", False
        inherited = {name: value for name, value in os.environ.items() if name not in _JAVAS_OPTIONS}
        passwords = {USER: self._password, PRODUCER: self.producers_password}
        self._environment = inherited | {PASSWORD_VARIABLES[user]: each for user, each in passwords.items()}
        for port in self._ports:
            port.open_to_others()
        super()._start()

    @property
    def security(self) -> Security:
        return Security(sasl=Sasl("PLAIN", USER, self._password)) if self.password_file else Security()

    def is_serving(self) -> bool:
        if not self._has_ports and self._listens():
            for port in self._ports:
                port.close_to_others()
            if self._listens():  # it may have died just before
                if self.password_file:
                    write_privately(self.password_file, f"{self._password}\n")
                self._has_ports = True
        return self._has_ports and self.process.poll() is None

    def _listens(self) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if self.process.poll() is None:
                sockets = psutil.Process(self.process.pid).net_connections("tcp4")
                listening = {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
                return all(port.number in listening for port in self._ports)
        return False
