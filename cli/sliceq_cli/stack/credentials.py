"""The secrets that `up` makes once, and keeps in its data where only whoever started it can read them."""

import os
import pwd
import secrets
from pathlib import Path

from sliceq import SliceqError
from sliceq.parsing.tokens import as_list, hash_token
from sliceq_cli.access.private_files import replacing
from sliceq_cli.access.tokens_editor import editing_users


def write_privately(file: Path, text: str) -> None:
    with replacing(file) as draft:
        draft.write_text(text)


def _secret_in(file: Path) -> str | None:
    try:
        return file.read_text().strip() if file.exists() else None
    except OSError as error:
        raise SliceqError(f"Cannot read {file}: {error.strerror}. Did another user start sliceq there?") from None


def _new_secret(file: Path) -> str:
    secret = f"sliceq_{secrets.token_urlsafe(32)}"
    write_privately(file, f"{secret}\n")
    return secret


def kept_secret(file: Path) -> str:
    return _secret_in(file) or _new_secret(file)


def _kept_token(tokens: Path, file: Path, user: str, **rights: str) -> str:
    """One that was revoked is not brought back: the user gets another."""
    with editing_users(tokens) as users:
        entry = users.setdefault(user, {})
        token, held = _secret_in(file), as_list(entry.get("tokens"))
        if not token or hash_token(token) not in held:
            token = _new_secret(file)
            entry["tokens"] = [*held, hash_token(token)]
        entry.update(rights)
    return token


def own_token(tokens: Path, data: Path) -> str:
    """An operator's, whose jobs run as whoever started us."""
    try:
        account = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        raise SliceqError(f"Jobs run as your account, but uid {os.geteuid()} has none; add one.") from None
    return _kept_token(tokens, data / "token", account, operator="true", account=account)


def host_token_file(tokens: Path, data: Path, location: str, hosts: list[str]) -> Path:
    _kept_token(tokens, data / "agent-token", "agent-of-up", hosts=",".join(hosts), location=location)
    return data / "agent-token"
