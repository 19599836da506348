"""The base of every value that is stored or sent between services."""

from msgspec import Struct


class Value(Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    """Immutable, and its own JSON form.

    Defaults are left out of that form, so changing one changes what stored records mean.
    """
