"""Builds placement constraints, for `Client.create(placement=...)`. Combine them with `&` and `|`.

>>> print(attribute("fabric", "ib") & delayed(window(within("rack", "trainer"), seconds=600)))
AND(fabric=ib:DELAYED_OR(timed,600000,MILLISECONDS,in,rack,trainer))
"""

from sliceq.model.constraint import UNBOUNDED, WORD, Constraint, DelayedOr, Timed, Unit
from sliceq.model.errors import Code, Refused, quoted
from sliceq.model.times import from_seconds

__all__ = [
    "Constraint",
    "attribute",
    "cardinality",
    "delayed",
    "not_attribute",
    "not_within",
    "parse",
    "window",
    "within",
]


def parse(text: str) -> Constraint:
    """Raises `Refused` with the position of a mistake."""
    from sliceq.parsing.constraint import parse_constraint  # the parser is slow to load

    return parse_constraint(text)


def _words(*words: str) -> str:
    for word in words:
        if not WORD.fullmatch(word):
            raise Refused(Code.INVALID_ARGUMENT, f"{quoted(word)} cannot be part of a constraint")
    return ",".join(words)


def within(scope: str, *tags: str) -> Constraint:
    """The host's `node`, `rack` or `block` has each of the tags. `all/cache` counts every request's."""
    return parse(f"in,{_words(scope, *tags)}")


def not_within(scope: str, *tags: str) -> Constraint:
    return parse(f"notin,{_words(scope, *tags)}")


def cardinality(scope: str, *tags: str, at_least: int = 0, at_most: int = UNBOUNDED) -> Constraint:
    """The host that is being placed is not counted: for three to a rack, write `at_most=2`."""
    return parse(f"cardinality,{_words(scope, *tags)},{at_least:d},{at_most:d}")


def attribute(name: str, *any_of: str) -> Constraint:
    return parse(f"{_words(name)}={_words(*any_of)}")


def not_attribute(name: str, *none_of: str) -> Constraint:
    return parse(f"{_words(name)}!={_words(*none_of)}")


def window(constraint: Constraint, *, seconds: float | None = None, opportunities: int | None = None) -> Timed:
    """A step of `delayed`: insist on `constraint` for this long, or for this many missed opportunities."""
    if seconds is not None and opportunities is None:
        return Timed(constraint, from_seconds(seconds))
    if seconds is None and opportunities is not None:
        return Timed(constraint, opportunities, Unit.OPPORTUNITIES)
    raise TypeError("give either seconds or opportunities")


def delayed(first: Timed, *later: Timed, floor: Constraint | None = None) -> Constraint:
    """Each window opens when the one before it ends. After the last, `floor` is enough; without one, any host."""
    return DelayedOr((first, *later, *([Timed(floor)] if floor else [])))
