"""The digest by which a retry is told from another command under the same `requestId`.

Digests are stored, so this must never change for a body that any release took. It hashes the public keys in snake
case, sorted, with values in their one spelling and defaults left out.
"""

import hashlib
import re
from functools import cache
from typing import Any

import msgspec

from sliceq.parsing.documents import Document

_IRREGULAR_KEYS = {"from": "start"}


def digest_of(document: Document) -> str:
    public = document.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    canonical = msgspec.json.encode(_respelt(document, public), order="sorted")
    return hashlib.blake2b(canonical, digest_size=12).hexdigest()


def _respelt(parsed: object, public: Any) -> Any:
    """`parsed` only tells sliceq's keys from the user's own, such as labels and pools, which stay as they are."""
    if isinstance(parsed, Document):
        fields, respelt = _fields(type(parsed)), {}
        for key, value in public.items():
            attribute, hashed_key = fields.get(key, (None, key))
            respelt[hashed_key] = _respelt(getattr(parsed, attribute), value) if attribute else value
        return respelt
    if isinstance(parsed, dict):
        return {key: _respelt(parsed[key], value) for key, value in public.items()}
    if isinstance(parsed, list):
        return list(map(_respelt, parsed, public))
    return public


@cache
def _fields(model: type[Document]) -> dict[str, tuple[str, str]]:
    """For each public key, the attribute that holds it and the key that is hashed."""
    return {
        key: (attribute, _IRREGULAR_KEYS.get(key) or re.sub("([A-Z])", r"_\1", key).lower())
        for attribute, field in model.model_fields.items()
        for key in [field.alias or attribute]
    }
