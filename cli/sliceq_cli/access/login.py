"""`sliceq login` and `sliceq logout`."""

import json
import os
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from sliceq import SliceqError, TimedOut, Unavailable
from sliceq.client import DEFAULT_URL
from sliceq.client.logins import Session, forget_login, keep_login, kept_login
from sliceq.client.transport import Transport
from sliceq.runtime.tls import trusting
from sliceq_cli.options import setting, tls_ca_option
from sliceq_cli.output import note, printable

_RETRY_SECONDS = 5
_SLOW_DOWN_SECONDS = 5

_url_option = setting("--url", default=DEFAULT_URL, help="Where sliceq's status service is.")


@click.command()
@_url_option
@tls_ca_option
@click.option("--print-token", is_flag=True, help="Only print your login's access token, for curl or gcloud.")
def login(url: str, tls_ca: Path | None, print_token: bool) -> None:
    """Sign in with your organisation's account, in a browser on any device.

    Commands and the Python client then use that login for this URL, unless they are given a token.
    """
    with closing(Transport(url, None, _RETRY_SECONDS, trusting(tls_ca))) as transport:
        if print_token:
            if not (kept := kept_login(transport.url)):
                raise SliceqError(f"You are not signed in to {transport.url}; run `sliceq login`.")
            transport.session = session = Session(transport.url, kept, transport.post_as_nobody)
            transport.get("caller")  # raises if the login is over
            click.echo(session.token())
            return
        _require_a_provider(transport)
        begun = json.loads(transport.post("signIn/device", {}))
        note(f"Open {printable(begun['url'])} and confirm the code {printable(begun['userCode'])}")
        answer = _await_approval(transport, begun)
        keep_login(transport.url, answer)
    note(f"Signed in to {transport.url} as {printable(answer['name'])}.")
    if os.environ.get("SLICEQ_TOKEN"):
        note("Note: SLICEQ_TOKEN is set, and is used instead; unset it.")


def _require_a_provider(transport: Transport) -> None:
    if not json.loads(transport.get("signIn"))["issuer"]:
        raise SliceqError(f"{transport.url} has no sign-in provider; if it needs a token, ask an operator for one.")


def _await_approval(transport: Transport, begun: dict[str, Any]) -> dict[str, Any]:
    grant = {"grant": "device", "deviceCode": begun["deviceCode"], "verifier": begun["verifier"]}
    deadline, pause = time.monotonic() + begun["expiresIn"], max(begun["interval"], 1)
    while time.monotonic() + pause < deadline:
        time.sleep(pause)
        try:
            answer: dict[str, Any] = json.loads(transport.post_as_nobody("signIn/token", grant))
        except Unavailable as error:
            note(f"Still trying: {printable(error)}")
            continue
        if "waiting" not in answer:
            return answer
        pause += _SLOW_DOWN_SECONDS * (answer["waiting"] == "slow_down")
    raise TimedOut("The code has expired; run `sliceq login` again.")


@click.command()
@_url_option
@tls_ca_option
def logout(url: str, tls_ca: Path | None) -> None:
    """Forget your login, and have the provider end it."""
    with closing(Transport(url, None, _RETRY_SECONDS, trusting(tls_ca))) as transport:
        if not (kept := kept_login(transport.url)):
            note(f"You were not signed in to {transport.url}.")
            return
        forget_login(transport.url)
        note(f"Signed out of {transport.url}.")
        try:
            if kept.refresh_token:
                transport.post("signIn/revoke", {"refreshToken": kept.refresh_token})
        except SliceqError as error:
            note(f"Warning: the provider was not told: {printable(error)}")
