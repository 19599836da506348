"""TLS and SASL: whom a client trusts, and who it says it is."""

import ssl
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from sliceq.model.errors import SliceqError


@dataclass(frozen=True)
class Tls:
    ca: Path | None = None
    """Trusted in place of the system's authorities."""
    cert: Path | None = None
    key: Path | None = None
    """None if `cert` holds it too."""

    @cached_property
    def context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except ssl.SSLError:
            raise SliceqError(f"--kafka-ca: {self.ca} holds no certificate in PEM form.") from None
        except OSError as error:
            raise SliceqError(f"--kafka-ca: {self.ca}: {error.strerror}.") from None
        if self.cert:
            self._load_identity(context, self.cert)
        return context

    def _load_identity(self, context: ssl.SSLContext, cert: Path) -> None:
        def refuse_to_prompt() -> NoReturn:
            raise SliceqError(f"--kafka-key: {self.key or cert} is encrypted; give a key that has no passphrase.")

        files = f"{cert} and {self.key}" if self.key else cert
        try:
            context.load_cert_chain(cert, self.key, refuse_to_prompt)
        except ssl.SSLError:
            raise SliceqError(
                f"--kafka-cert and --kafka-key: {files} must hold a certificate and its own key, in PEM form."
            ) from None
        except OSError as error:
            raise SliceqError(f"--kafka-cert and --kafka-key: {files}: {error.strerror}.") from None


@dataclass(frozen=True)
class Sasl:
    mechanism: str
    user: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class Security:
    tls: Tls | None = None
    sasl: Sasl | None = None

    @property
    def who(self) -> str:
        """The principal, for a message."""
        if self.sasl:
            return f"the user {self.sasl.user}"
        return f"the certificate {self.tls.cert}" if self.tls and self.tls.cert else "an anonymous client"

    def client_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"security_protocol": "SSL" if self.tls else "PLAINTEXT"}
        if self.tls:
            settings["ssl_context"] = self.tls.context
        if self.sasl:
            settings["security_protocol"] = f"SASL_{settings['security_protocol']}"
            settings["sasl_mechanism"] = self.sasl.mechanism
            settings["sasl_plain_username"] = self.sasl.user
            settings["sasl_plain_password"] = self.sasl.password
        return settings
