"""Changes the tokens file as a careful person would."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from ruamel.yaml import YAML
from ruamel.yaml.resolver import VersionedResolver

from sliceq import SliceqError
from sliceq.parsing.files import KEPT_TAGS, load_yaml, read_text
from sliceq.parsing.tokens import read_tokens_file, tokens_in


class _TextResolver(VersionedResolver):
    """As when the file is read, `007` and `no` stay text."""

    def add_version_implicit_resolver(self, version: Any, tag: Any, regexp: Any, first: Any) -> None:
        if tag in KEPT_TAGS:
            super().add_version_implicit_resolver(version, tag, regexp, first)


@contextmanager
def editing_users(file: Path) -> Iterator[dict[str, Any]]:
    """Gives the users. Comments are kept, and the file is replaced in one step, only by a sound one."""
    file = file.resolve()
    draft, yaml = file.with_name(f"{file.name}.new"), YAML()
    yaml.Resolver = _TextResolver
    yaml.preserve_quotes, yaml.width = True, 200
    try:
        with FileLock(file.with_name(f"{file.name}.lock")):
            is_new = not (file.exists() and read_text(file).strip())
            if not is_new:
                read_tokens_file(file)
            document = {"users": {}} if is_new else yaml.load(read_text(file))
            document["users"] = document.get("users") or {}
            yield document["users"]
            draft.touch(0o600)
            yaml.dump(document, draft)
            tokens_in(load_yaml(draft), file)
            if file.exists():  # status may run as another user
                status = file.stat()
                draft.chmod(status.st_mode)
                os.chown(draft, status.st_uid, status.st_gid)
            draft.replace(file)
    except OSError as error:
        raise SliceqError(f"{file}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)
