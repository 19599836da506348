"""What is said to ssh, and what goes to another host."""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path

_KEEP_ALIVES = 4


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
