"""A server's certificate."""

import ssl
from pathlib import Path
from typing import NamedTuple

from sliceq.model.errors import SliceqError


class Tls(NamedTuple):
    certificate: Path
    key: Path

    def check(self) -> None:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            problem = "are not a PEM certificate and its unencrypted key"
            raise SliceqError(f"{self.certificate} and {self.key} {problem} ({error.strerror}).") from None
