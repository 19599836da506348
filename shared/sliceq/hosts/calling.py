"""What agents and controllers share in calling status."""

import random
import ssl
from collections.abc import Iterable
from pathlib import Path

import msgspec

from sliceq.model.errors import SliceqError


def trust(urls: Iterable[str], authority: Path | None) -> ssl.SSLContext | None:
    if not any(url.startswith("https:") for url in urls):
        return None
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise SliceqError(f"{authority} is not a PEM certificate ({error.strerror}).") from None


def plain_http_problem(urls: Iterable[str]) -> str | None:
    """Only a certificate shows that orders come from status, and not from whoever has got its port."""
    if (url := next((url for url in urls if not url.startswith("https://")), None)) is None:
        return None
    return f"{url} is not HTTPS, so whoever holds that port can give it orders; use HTTPS, or --allow-unauthenticated"


def credentials(token: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {token}"} if token else {}


def pause_after(failures: int) -> float:
    """Spread out, so that a fleet does not return all at once."""
    return min(2.0, 0.05 * 2.0 ** min(failures, 10)) * random.uniform(0.5, 1)


def message_in(body: bytes, status: int) -> str:
    try:
        return str(msgspec.json.decode(body)["error"]["message"])
    except (msgspec.DecodeError, KeyError, TypeError):
        return f"The answer was {status}, and not as sliceq gives it."
