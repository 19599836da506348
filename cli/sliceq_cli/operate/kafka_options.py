"""The topics' prefix, and TLS and SASL towards Kafka, for every command that talks to it."""

import functools
import os
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sliceq import SliceqError
from sliceq_cli.options import Command, is_typed, setting
from sliceq_cli.output import note

if TYPE_CHECKING:  # `why` takes these flags, and seldom uses them
    from sliceq.log.kafka.security import Sasl, Security

_MECHANISMS = click.Choice(["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], case_sensitive=False)
_DEFAULT_MECHANISM = "SCRAM-SHA-512"
_FILE: dict[str, Any] = {"type": click.Path(readable=False, path_type=Path), "metavar": "FILE"}


def check_topic_name(_context: click.Context, _parameter: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[A-Za-z0-9._-]{1,100}", name):
        raise click.BadParameter("use up to 100 letters, digits and characters of ._-")
    return name


topic_prefix_option = setting(
    "--topic-prefix", default="sliceq", callback=check_topic_name, help="Topics are PREFIX.requests and so on."
)


@dataclass(frozen=True)
class SecurityFlags:
    """As given. They are checked only when Kafka is needed, which `why` and `--events` often do without."""

    tls: bool = False
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    sasl_mechanism: str | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    password_file: Path | None = None

    @functools.cached_property
    def security(self) -> "Security":
        """Kept, since a password file may be a pipe."""
        from sliceq.log.kafka.security import Security, Tls

        if self.key and not self.cert:
            raise click.UsageError("--kafka-key goes with --kafka-cert.")
        tls = Tls(self.ca, self.cert, self.key) if self.tls or self.ca or self.cert else None
        security = Security(tls, self._sasl())
        security.client_settings()  # names a bad file now
        return security

    def _sasl(self) -> "Sasl | None":
        from sliceq.log.kafka.security import Sasl

        if not (self.user or self.sasl_mechanism or self.password or self.password_file):
            return None
        if not self.user:
            raise click.UsageError("SASL needs --kafka-user.")
        if self.password and self.password_file:
            raise click.UsageError("--kafka-password and --kafka-password-file exclude each other.")
        password = _read_password(self.password_file) if self.password_file else self.password
        if not password:
            raise click.UsageError("--kafka-user needs --kafka-password-file, or SLICEQ_KAFKA_PASSWORD.")
        if not (self.user + password).isprintable():
            raise click.UsageError("Kafka's user or password has a line break, or another unprintable character.")
        return Sasl(self.sasl_mechanism or _DEFAULT_MECHANISM, self.user, password)


_NAMES = [each.name for each in fields(SecurityFlags)]


def _read_password(path: Path) -> str:
    """No message quotes the file or its name: either may be the password itself."""
    try:
        password = path.read_text(encoding="utf-8-sig").strip("\n")
    except OSError as error:
        raise SliceqError(f"--kafka-password-file: {error.strerror}.") from None
    except UnicodeError:
        raise SliceqError("--kafka-password-file is not UTF-8 text.") from None
    if not password or "\n" in password:
        raise SliceqError("--kafka-password-file must hold one line: the password.")
    return password


def _is_typed(name: str) -> bool:
    return is_typed(f"kafka_{name}")


def security_options(command: Command) -> Command:
    """Passes `SecurityFlags` as `kafka_flags`."""

    @setting("--kafka-tls", is_flag=True, help="Reach Kafka by TLS. --kafka-ca and --kafka-cert imply it.")
    @setting("--kafka-ca", **_FILE, help="Trust these authorities (PEM) for Kafka, not the system's.")
    @setting("--kafka-cert", **_FILE, help="A client certificate (PEM) to show Kafka.")
    @setting("--kafka-key", **_FILE, help="Its key, unless the same file has it.")
    @setting("--kafka-user", help="Log in to Kafka by SASL, as this user.")
    @setting("--kafka-password-file", **_FILE, help="Holds that user's password.")
    @setting("--kafka-password", help="Prefer the file or the variable: `ps` shows a flag to everyone.")
    @setting("--kafka-sasl-mechanism", type=_MECHANISMS, help=f"Default: {_DEFAULT_MECHANISM}.")
    @functools.wraps(command)
    def secured(*given: Any, **arguments: Any) -> Any:
        flags = {name: arguments.pop(f"kafka_{name}") for name in _NAMES}
        if _is_typed("password") != _is_typed("password_file"):  # a flag beats the other one's variable
            flags["password_file" if _is_typed("password") else "password"] = None
        return command(*given, kafka_flags=SecurityFlags(**flags), **arguments)

    return secured


def stack_kafka(kafka: str | None) -> str | None:
    """For `up`: the cluster to use, or None for the embedded broker. A flag beats the other one's variable."""
    if kafka and is_typed("kafka_port"):
        if not is_typed("kafka"):
            note("Note: --kafka-port asks for the embedded Kafka, so SLICEQ_KAFKA is not used.")
            return None
        note("Note: with --kafka no broker is started, so --kafka-port has no effect.")
    return kafka


def stack_security(kafka: str | None, flags: SecurityFlags) -> "Security":
    """For `up` and `demo`. Variables are meant for some other cluster when the embedded broker runs."""
    if kafka:
        return flags.security
    if typed := [name.replace("_", "-") for name in _NAMES if _is_typed(name)]:
        raise click.UsageError(f"--kafka-{typed[0]} goes with --kafka: `up` secures the embedded broker by itself.")
    return SecurityFlags().security


def flags_of(security: "Security") -> dict[str, str]:
    """The fields of `SecurityFlags` that give it, from any working folder."""
    tls, sasl = security.tls, security.sasl
    flags: dict[str, str] = {}
    if tls:
        files = {"ca": tls.ca, "cert": tls.cert, "key": tls.key}
        flags |= {"tls": "true", **{name: str(file.absolute()) for name, file in files.items() if file}}
    if sasl:
        flags |= {"sasl_mechanism": sasl.mechanism, "user": sasl.user, "password": sasl.password}
    return flags


def parse_flags(flags: dict[str, str]) -> SecurityFlags:
    kinds = {"tls": bool, "ca": Path, "cert": Path, "key": Path, "password_file": Path}
    return SecurityFlags(**{name: kinds.get(name, str)(value) for name, value in flags.items()})


def service_environment(flags: dict[str, str]) -> dict[str, str]:
    """Ours, with exactly these settings, for a `sliceq serve` child: anyone can read a command line."""
    variables = {**os.environ, **{f"SLICEQ_KAFKA_{name.upper()}": flags.get(name) for name in _NAMES}}
    return {name: value for name, value in variables.items() if value is not None}
