"""Keeps the embedded broker running, and tells when its ports are its own."""

import contextlib
import os
import secrets
from pathlib import Path

import psutil

from sliceq.kafka.security import Sasl, Security
from sliceq_cli.stack.broker import PASSWORD_VARIABLE, SECURED, USER, prepare_broker
from sliceq_cli.stack.children import Child
from sliceq_cli.stack.credentials import write_privately
from sliceq_cli.stack.held_ports import HeldPort
from sliceq_cli.stack.move import move_if_needed

_JAVAS_OPTIONS = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")
"""Meant for the user's other programs, and may open JMX or a debugger to anyone."""


class EmbeddedBroker(Child):
    """Anyone could take its ports while it starts. So each start has a new password, given out once it has them."""

    def __init__(self, data: Path, port: HeldPort, controller_port: HeldPort, *, is_secured: bool) -> None:
        folder = data / "kafka"
        self.password_file = (data / "kafka-password").absolute() if is_secured else None
        self._ports = port, controller_port
        move_if_needed(folder / "log")
        command = prepare_broker(folder, port.number, controller_port.number, SECURED if is_secured else {})
        super().__init__("kafka", command, data / "logs" / "kafka.log", folder, umask=0o077)

    def _start(self) -> None:
        self._password, self._has_ports = f"sliceq_{secrets.token_urlsafe(32)}", False
        inherited = {name: value for name, value in os.environ.items() if name not in _JAVAS_OPTIONS}
        self._environment = {**inherited, PASSWORD_VARIABLE: self._password}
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
