"""Changes the tokens file as a careful person would."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.resolver import VersionedResolver

from sliceq import SliceqError
from sliceq.parsing.files import KEPT_TAGS, load_yaml, read_text
from sliceq.parsing.tokens import read_tokens_file, tokens_in
from sliceq_cli.access.private_files import replacing


class _TextResolver(VersionedResolver):
    """As when the file is read, `007` and `no` stay text."""

    def add_version_implicit_resolver(self, version: Any, tag: Any, regexp: Any, first: Any) -> None:
        if tag in KEPT_TAGS:
            super().add_version_implicit_resolver(version, tag, regexp, first)


@contextmanager
def editing_users(file: Path) -> Iterator[dict[str, Any]]:
    """Gives the users. Comments are kept, and the file is replaced in one step, only by a sound one."""
    file, yaml = file.resolve(), YAML()
    yaml.Resolver = _TextResolver
    yaml.preserve_quotes, yaml.width = True, 200
    try:
        with _locked(file), replacing(file) as draft:
            is_new = not (file.exists() and read_text(file).strip())
            if not is_new:
                read_tokens_file(file)
            document = {"users": {}} if is_new else yaml.load(read_text(file))
            document["users"] = document.get("users") or {}
            yield document["users"]
            yaml.dump(document, draft)
            tokens_in(load_yaml(draft), file)
            if file.exists():  # status may run as another user
                status = file.stat()
                draft.chmod(status.st_mode)
                os.chown(draft, status.st_uid, status.st_gid)
    except OSError as error:
        raise SliceqError(f"{file}: {error.strerror}") from None


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    """Whoever can open a file can lock it, so the lock is a file that only those who may edit can open.

    In a folder such as /tmp another account may have taken its name. We then do without, since a revocation must work.
    """
    path = file.with_name(f".{file.name}.lock")
    owner = file.stat().st_uid if file.exists() else os.geteuid()
    while True:
        with suppress(FileNotFoundError):
            if path.lstat().st_uid not in (0, owner, os.geteuid()):
                break
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o600)) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if os.fstat(lock.fileno()).st_nlink:  # or the editor before us has removed it
                try:
                    yield
                finally:
                    path.unlink()  # the next editor may be another account
                return
    yield
