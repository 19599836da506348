"""The tokens file: users, their rights, and hashes of their bearer tokens."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from sliceq.model import limits
from sliceq.model.errors import SliceqError, quoted
from sliceq.parsing import hostlists
from sliceq.parsing.documents import Document, Invalid, validate
from sliceq.parsing.fields import Id, ProjectOrEvery
from sliceq.parsing.files import load_yaml


def hash_token(token: str) -> str:
    """Tokens are long and random, so a slow hash would add nothing."""
    return f"sha256:{hashlib.sha256(token.encode()).hexdigest()}"


def _check_hash(text: str) -> str:
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", text.lower()):
        raise Invalid((), "must be sha256: and 64 hexadecimal digits, and never the token; use `sliceq token create`")
    return text.lower()


def _check_user(name: str) -> str:
    if not (name.isprintable() and 0 < len(name) <= limits.OWNER_LENGTH):
        raise Invalid((), f"{quoted(name)} is not a user's name: 1 to {limits.OWNER_LENGTH} printable characters")
    return name


def _check_account(name: str) -> str:
    if not re.fullmatch(r"[^\s:/-][^\s:/]{0,255}", name) or not name.isprintable():
        raise Invalid((), f"{quoted(name)} is not the name of an account")
    return name


def _check_hosts(text: str) -> str:
    if not hostlists.expand(text):
        raise Invalid((), "names no host; give a list such as gpu[01-04]")
    return text


def as_host_list(value: Any) -> Any:
    return ",".join(value) if isinstance(value, list) and all(isinstance(each, str) for each in value) else value


def as_list(value: Any) -> Any:
    """People write one item without brackets, or several with commas."""
    return value.replace(",", " ").split() if isinstance(value, str) else value or []


class UserDocument(Document):
    projects: Annotated[list[ProjectOrEvery], BeforeValidator(as_list)] = []
    operator: bool = False
    tokens: Annotated[list[Annotated[str, AfterValidator(_check_hash)]], BeforeValidator(as_list)] = []
    account: Annotated[str, AfterValidator(_check_account)] | None = None
    """On the hosts, for this user's jobs."""
    hosts: Annotated[str, BeforeValidator(as_host_list), AfterValidator(_check_hosts)] | None = None
    """Its tokens are for these hosts' agents, and for nothing else."""
    location: Id | None = None

    @model_validator(mode="after")
    def _is_a_user_or_hosts(self) -> Self:
        if self.hosts and (self.projects or self.operator or self.account):
            raise Invalid(("hosts",), "goes with no projects, operator or account; give the hosts a name of their own")
        if self.location and not self.hosts:
            raise Invalid(("location",), "says where `hosts` are; give those too")
        return self


class TokensDocument(Document):
    users: dict[Annotated[str, AfterValidator(_check_user)], UserDocument]

    @model_validator(mode="after")
    def _no_token_is_shared(self) -> Self:
        owners: dict[str, str] = {}
        for name, user in self.users.items():
            for digest in user.tokens:
                if owners.setdefault(digest, name) != name:
                    raise Invalid(
                        ("users", name, "tokens"), f"one is also {owners[digest]}'s; give each user their own"
                    )
        return self


def read_tokens_file(path: Path) -> dict[str, UserDocument]:
    return users_in(load_yaml(path), path)


def users_in(document: object, path: Path) -> dict[str, UserDocument]:
    """`path` is the file that errors name."""
    if not isinstance(document, dict):
        raise SliceqError(f"{path}: a tokens file starts with `users:`")
    try:
        return validate(TokensDocument, document).users
    except Invalid as error:
        problem, _, _found = str(error).partition(", not ")  # what was found may be a token
        raise SliceqError(f"{path}: {problem}") from None
