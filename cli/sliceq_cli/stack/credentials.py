"""The secrets that `up` makes once, and keeps in its data where only whoever started it can read them."""

import os
import pwd
import secrets
from pathlib import Path

from sliceq import SliceqError
from sliceq.parsing.tokens import as_list, hash_token
from sliceq_cli.tokens_editor import editing_users


def write_privately(file: Path, text: str) -> None:
    draft = file.with_name(f"{file.name}.new")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(0o600, exist_ok=False)
        draft.write_text(text)
        draft.replace(file)
    except OSError as error:
        raise SliceqError(f"Cannot write {file}: {error.strerror}.") from None


def kept_secret(file: Path) -> str:
    try:
        if file.exists() and (secret := file.read_text().strip()):
            return secret
    except OSError as error:
        raise SliceqError(f"Cannot read {file}: {error.strerror}. Did another user start sliceq there?") from None
    secret = f"sliceq_{secrets.token_urlsafe(32)}"
    write_privately(file, f"{secret}\n")
    return secret


def _kept_token(tokens: Path, file: Path, user: str, **rights: str) -> str:
    token = kept_secret(file)
    with editing_users(tokens) as users:
        entry = users.setdefault(user, {})
        others = [each for each in as_list(entry.get("tokens")) if each != hash_token(token)]
        entry.update(rights, tokens=[*others, hash_token(token)])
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
