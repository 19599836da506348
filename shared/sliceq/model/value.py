"""The base of every value that is stored or sent between services."""

from msgspec import Struct

from sliceq.model.stored_keys import STORED_KEYS


def _stored_key(attribute: str) -> str:
    if attribute not in STORED_KEYS:
        raise TypeError(f"stored_keys.py has no key for {attribute!r}; if it is renamed, give it the key that it had")
    return STORED_KEYS[attribute]


class Value(Struct, frozen=True, omit_defaults=True, rename=_stored_key, gc=False):
    """Immutable. It is stored as JSON with the keys of `STORED_KEYS`, so no attribute's name reaches the log.

    Defaults are left out of that JSON, so changing one changes what stored records mean.
    """
