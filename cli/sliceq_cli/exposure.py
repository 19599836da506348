"""Who can reach status, and how they prove who they are."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from sliceq import SliceqError
from sliceq.runtime.ports import is_loopback
from sliceq.runtime.tls import Tls
from sliceq_cli.options import Command, setting
from sliceq_cli.output import note

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@dataclass(frozen=True)
class Exposure:
    tokens: Path | None = None
    allow_unauthenticated: bool = False
    tls: Tls | None = None

    def check(self, bind: str) -> None:
        """Before anything listens."""
        if not (is_loopback(bind) or self.tokens or self.allow_unauthenticated):
            raise SliceqError(
                f"On {bind}, anyone who can reach this machine could use and change everything; "
                "give --tokens FILE, or accept that with --allow-unauthenticated."
            )
        if self.tokens:
            from sliceq.parsing.tokens import read_tokens_file

            read_tokens_file(self.tokens)
        if self.tls:
            self.tls.check()
        elif self.tokens and not is_loopback(bind):
            note("Warning: without --tls-cert, tokens cross the network in plain text, unless a proxy adds TLS.")

    def flags(self) -> list[str]:
        """For `serve status`."""
        flags = ["--tokens", str(self.tokens)] if self.tokens else []
        flags += ["--tls-cert", str(self.tls.certificate), "--tls-key", str(self.tls.key)] if self.tls else []
        return flags + ["--allow-unauthenticated"] * self.allow_unauthenticated


def with_exposure(command: Command) -> Command:
    """Passes `exposure`. The command must have --bind."""

    @setting(
        "--tokens", type=_EXISTING_FILE, help="Admit only the users in this file. It is read again when it changes."
    )
    @setting("--allow-unauthenticated", is_flag=True, help="With no --tokens, still serve beyond loopback.")
    @setting("--tls-cert", type=_EXISTING_FILE, help="Serve HTTP and gRPC over TLS, with this PEM certificate chain.")
    @setting("--tls-key", type=_EXISTING_FILE, help="The certificate's key.")
    @functools.wraps(command)
    def exposed(
        *, tokens: Path | None, allow_unauthenticated: bool, tls_cert: Path | None, tls_key: Path | None, **rest: Any
    ) -> Any:
        if (tls_cert is None) != (tls_key is None):
            raise click.UsageError("--tls-cert and --tls-key go together.")
        exposure = Exposure(tokens, allow_unauthenticated, Tls(tls_cert, tls_key) if tls_cert and tls_key else None)
        if not rest.get("this_host"):  # which adds tokens of its own, and then checks
            exposure.check(rest["bind"])
        return command(exposure=exposure, **rest)

    return exposed
