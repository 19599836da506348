"""How one fleet differs from another, in the fleet file's own terms."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from sliceq.api.fleets import fleets_json
from sliceq.model.fleet import Fleet
from sliceq_cli.output import host_ranges


def fleet_changes(applied: dict[str, Any], wanted: dict[str, Fleet]) -> list[str]:
    """A line for each difference. Locations that `wanted` does not name are left alone, so they are none."""
    return [
        line for name, fleet in fleets_json(wanted).items() for line in _differences(name, applied.get(name), fleet)
    ]


def _differences(path: str, old: Any, new: Any, stays: bool = True) -> Iterator[str]:
    """`stays` is false within something that is added or removed as a whole."""
    if old == new:
        return
    if isinstance(old, dict | None) and isinstance(new, dict | None):
        if not (stays := None not in (old, new)):
            yield f"{path}: {'add' if old is None else 'remove'}"
        old, new = old or {}, new or {}
        for key in old | new:
            yield from _differences(f"{path}.{key}", old.get(key), new.get(key), stays)
    elif _is_names(old) and _is_names(new):
        yield f"{path}: {_names_changed(path, old, new, stays)}"
    else:
        yield f"{path}: {_value(old)} -> {_value(new)}"


def _names_changed(path: str, old: list[str] | None, new: list[str] | None, stays: bool) -> str:
    def words(names: Iterable[str]) -> str:
        return host_ranges(names) if path.endswith(".hosts") else ",".join(sorted(names))

    none_means_all = ".queues." in path or ".qos." in path
    if none_means_all and None in (old, new) and (stays or not (old or new)):
        return " -> ".join("unset (all)" if each is None else words(each) or "none" for each in (old, new))
    added, removed = set(new or ()) - set(old or ()), set(old or ()) - set(new or ())
    changes = [f"{verb} {words(names)}" for verb, names in (("add", added), ("remove", removed)) if names]
    return ", ".join(changes) or "another order"


def _is_names(value: Any) -> bool:
    """A newer status may have lists of other things."""
    return value is None or (isinstance(value, list) and all(isinstance(each, str) for each in value))


def _value(value: Any) -> str:
    return "unset" if value is None else msgspec.json.encode(value).decode().removesuffix(".0")
