"""What today's surface breaks of a release's. It may add, but never drop, change or newly demand."""

import operator
import re


def _as_many_or_more(released, today):
    return set(released) <= set(today)


def _as_many_or_fewer(released, today):
    return set(released) >= set(today)


def _the_same_set(released, today):
    return set(released) == set(today)


def _as_many_characters_or_more(released, today):
    """Of two patterns, which may differ only in their first class of characters."""
    old, new = (re.fullmatch(r"\^(\[[^\]]+\])(.*)", pattern) for pattern in (released, today))
    if not (old and new and old[2] == new[2]):
        return released == today
    return all(re.match(new[1], char) for char in map(chr, range(128)) if re.match(old[1], char))


_DEMANDS = {
    "required": operator.eq,
    "pattern": _as_many_characters_or_more,
    "accepts": _as_many_or_more,
    "one of": _as_many_or_more,
    "at most": operator.le,
    "at least": operator.ge,
}
"""What a caller must meet. A demand may be eased or go, but not appear."""

_PROMISES = {"closed": _the_same_set, "gives": _as_many_or_fewer}
"""What a caller may rely on. Of other traits, a list may grow, and anything else stays as it is."""


def breaks(released, today, path=()):
    """A sentence for each way in which a program that was written against `released` could fail."""
    found = []
    for name in {**released, **today}:
        where = " > ".join(map(str, (*path, name)))
        if name not in today:
            found += [] if _is_demand(name, released[name]) else [f"{where} is gone"]
        elif name not in released:
            found += [f"{where} is newly demanded"] if _demands_more(name, today[name]) else []
        elif isinstance(released[name], dict) and isinstance(today[name], dict):
            found += breaks(released[name], today[name], (*path, name))
        elif not _rule(name, released[name])(released[name], today[name]):
            found.append(f"{where} was {released[name]!r}, and is {today[name]!r}")
    return found


def _is_demand(name, value):
    return name in _DEMANDS and not isinstance(value, dict)


def _demands_more(name, value):
    """A new part that is optional may demand what it likes of those who use it."""
    return value.get("required") is True if isinstance(value, dict) else name in _DEMANDS


def _rule(trait, released):
    return (_DEMANDS | _PROMISES).get(trait, _as_many_or_more if isinstance(released, list) else operator.eq)
