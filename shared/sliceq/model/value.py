"""The base of every value that is stored or sent between services."""

from msgspec import Struct


class Value(Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    """Immutable. It is stored as JSON with its attributes' names in camelCase, and with defaults left out.

    So a changed default changes what stored records mean, and a renamed attribute needs `field(name=...)`.
    """
