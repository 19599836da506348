"""Who can reach status, and how they prove who they are."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from sliceq import SliceqError
from sliceq.runtime.oidc import Oidc
from sliceq.runtime.ports import is_loopback
from sliceq.runtime.tls import Tls, trusting
from sliceq_cli.options import Command, setting, together
from sliceq_cli.output import note

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@dataclass(frozen=True)
class Exposure:
    tokens: Path | None = None
    allow_unauthenticated: bool = False
    tls: Tls | None = None
    oidc: Oidc | None = None

    def check(self, bind: str) -> None:
        """Before anything listens."""
        if not (is_loopback(bind) or self.tokens or self.allow_unauthenticated):
            raise SliceqError(
                f"On {bind}, anyone who can reach this machine could use and change everything; "
                "give --tokens FILE, or accept that with --allow-unauthenticated."
            )
        if self.oidc and not self.tokens:
            raise SliceqError("--oidc-issuer needs --tokens FILE, whose `groups` say who may do what.")
        if self.tokens and self.tokens.exists():  # `up` may have yet to make its own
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
        if self.oidc:
            flags += [f"--oidc-{name.replace('_', '-')}={value}" for name, value in vars(self.oidc).items() if value]
        return [*flags, "--allow-unauthenticated"] if self.allow_unauthenticated else flags


_oidc_options = together(
    setting("--oidc-issuer", metavar="URL", help="Let people sign in with this OpenID provider."),
    setting("--oidc-audience", metavar="NAME", help="The `aud` that its access tokens must have."),
    setting("--oidc-client-id", default=Oidc.client_id, help="sliceq's public client there."),
    setting("--oidc-scope", default=Oidc.scope, help="What a sign-in asks for."),
    setting("--oidc-name-claim", default=Oidc.name_claim, help="Names a user. A name stays with its first `sub`."),
    setting("--oidc-groups-claim", default=Oidc.groups_claim, help="Lists a user's groups."),
    setting("--oidc-account-claim", help="Names the account on the hosts that a user's jobs run as."),
    setting("--oidc-ca", type=_EXISTING_FILE, help="Trust this authority's certificate, for the provider."),
)


def _take_oidc(arguments: dict[str, Any]) -> Oidc | None:
    given = {name.removeprefix("oidc_"): arguments.pop(name) for name in [*arguments] if name.startswith("oidc_")}
    if not (given["issuer"] or given["audience"]):
        return None
    if not (given["issuer"] and given["audience"]):
        raise click.UsageError("--oidc-issuer and --oidc-audience go together.")
    if not _is_safe_to_trust(given["issuer"]):
        raise click.UsageError("--oidc-issuer must be an https URL, or an http one on loopback.")
    trusting(given["ca"])
    return Oidc(**given)


def _is_safe_to_trust(url: str) -> bool:
    """Whoever could alter its keys on the way could be anyone."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.hostname is not None and (
        parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))
    )


def with_exposure(command: Command) -> Command:
    """Passes `exposure`. The command must have --bind."""

    @setting(
        "--tokens", type=_EXISTING_FILE, help="Admit only the users in this file. It is read again when it changes."
    )
    @setting("--allow-unauthenticated", is_flag=True, help="With no tokens, still run jobs and serve beyond loopback.")
    @setting("--tls-cert", type=_EXISTING_FILE, help="Serve HTTP and gRPC over TLS, with this PEM certificate chain.")
    @setting("--tls-key", type=_EXISTING_FILE, help="The certificate's key.")
    @_oidc_options
    @functools.wraps(command)
    def exposed(
        *, tokens: Path | None, allow_unauthenticated: bool, tls_cert: Path | None, tls_key: Path | None, **rest: Any
    ) -> Any:
        if (tls_cert is None) != (tls_key is None):
            raise click.UsageError("--tls-cert and --tls-key go together.")
        tls = Tls(tls_cert, tls_key) if tls_cert and tls_key else None
        exposure = Exposure(tokens, allow_unauthenticated, tls, _take_oidc(rest))
        if "this_host" not in rest:  # `up` may add tokens of its own, and then checks
            exposure.check(rest["bind"])
        return command(exposure=exposure, **rest)

    return exposed
