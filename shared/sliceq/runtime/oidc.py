"""Which OpenID provider people sign in with, and how to read its tokens."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Oidc:
    issuer: str
    audience: str
    client_id: str = "sliceq"
    scope: str = "openid profile email"
    name_claim: str = "preferred_username"
    groups_claim: str = "groups"
    account_claim: str | None = None
    ca: Path | None = None
