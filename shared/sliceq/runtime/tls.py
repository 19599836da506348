"""A server's certificate, and the authority that a caller trusts."""

import ssl
from pathlib import Path
from typing import NamedTuple

from sliceq.model.errors import SliceqError


def trusting(authority: Path | str | None) -> ssl.SSLContext | None:
    """None trusts the usual authorities."""
    try:
        return ssl.create_default_context(cafile=authority) if authority else None
    except OSError as error:
        raise SliceqError(f"{authority} is not a PEM certificate ({error.strerror}).") from None


class Tls(NamedTuple):
    certificate: Path
    key: Path

    def check(self) -> None:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            problem = "are not a PEM certificate and its unencrypted key"
            raise SliceqError(f"{self.certificate} and {self.key} {problem} ({error.strerror}).") from None
