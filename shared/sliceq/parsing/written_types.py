"""A type's second spelling, `POOL:SIZE`. It is needed where `POOL-SIZE` is also the name of another pool."""

import re
from collections.abc import Iterator

from sliceq.model.accelerators import chips_text, counts_cores, parse_type, type_name
from sliceq.model.fleet import Fleet
from sliceq.model.sizes import Chips

_WITH_A_COLON = re.compile(r"([^:]+):([0-9.]+)")
_KEYS = ("acceleratorType", "accelerator_type")


def exact_type(pool: str, chips: Chips) -> str:
    """For a program that knows which pool it means."""
    return type_name(pool, chips) if counts_cores(pool.lower()) else f"{pool}:{chips_text(chips)}"


def usual_spelling(text: str) -> str:
    """`v4:8` is left as it is, and so is no type: its number could be chips or cores."""
    match = _WITH_A_COLON.fullmatch(text)
    return f"{match[1]}-{match[2]}" if match and not counts_cores(match[1].lower()) else text


def ambiguity(fleet: Fleet, text: str) -> str | None:
    """What to say of a type that reads both as a size of one pool and as the name of another."""
    size = parse_type(text)
    if not (size and (pool := fleet.pool_named(size[0])) and (namesake := fleet.pool_named(text))):
        return None
    problem = f"{text} could be {size[1]} chips of the pool {pool}, or the pool {namesake}"
    first = "use acceleratorConfig" if counts_cores(pool) else f"write {exact_type(pool, size[1])}"
    return f"{problem}; for the first {first}, and for the second add a size, such as {type_name(namesake, 1)}"


def types_in(document: object) -> Iterator[str]:
    """As they are written in a create."""
    if isinstance(document, list):
        for part in document:
            yield from types_in(part)
    elif isinstance(document, dict):
        for key, part in document.items():
            if key in _KEYS and isinstance(part, str):
                yield part
            elif key not in ("labels", "metadata", "job"):
                yield from types_in(part)
