"""What is said to ssh, and what goes to another host."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

_KEEP_ALIVES = 4

_CREDENTIALS = re.compile(r"SLICEQ_(TOKENS?|KAFKA_.*)")
_OF_THIS_LOGIN = re.compile(
    r"HOME|USER|LOGNAME|SHELL|MAIL|HOST|HOSTNAME|PWD|OLDPWD|SHLVL|_|TMPDIR|DISPLAY|XAUTHORITY|KRB5CCNAME"
    r"|DBUS_SESSION_BUS_ADDRESS|XDG_RUNTIME_DIR|XDG_SESSION_.*|SSH_.*"
)


def exported(environment: Mapping[str, str]) -> dict[str, str]:
    """All but sliceq's credentials, and what a login on the other host knows better."""
    return {
        name: value
        for name, value in environment.items()
        if not (
            _CREDENTIALS.fullmatch(name) or _OF_THIS_LOGIN.fullmatch(name) or (name == "SLICEQ_URL" and "@" in value)
        )
    }


def keeper_command(ssh: Sequence[str], host: str, source_bytes: int, silence: float) -> list[str]:
    """Starts a keeper there, whose source comes first on standard input.

    Any login shell reads this alike: it is one line, with no quote within quotes and no `!`.
    """
    read_source = f"import sys; exec(sys.stdin.buffer.read({source_bytes}))"
    remote = shlex.join(["exec", "python3", "-I", "-S", "-c", read_source, f"{silence:g}", "0", "2"])
    return [*ssh, *(_keep_alives(silence) if Path(ssh[0]).name == "ssh" else ()), host, remote]


def _keep_alives(silence: float) -> list[str]:
    """ssh takes the first value that it is given, so the user's own stand."""
    interval = math.ceil(silence / _KEEP_ALIVES)
    return ["-o", f"ServerAliveInterval={interval}", "-o", f"ServerAliveCountMax={_KEEP_ALIVES}"]
