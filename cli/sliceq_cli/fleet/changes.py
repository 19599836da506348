"""How one fleet differs from another, in the fleet file's own terms."""

from collections.abc import Iterator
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


def _differences(path: str, old: Any, new: Any) -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, dict | None) and isinstance(new, dict | None):
        if old is None or new is None:
            yield f"{path}: {'add' if old is None else 'remove'}"
        old, new = old or {}, new or {}
        for key in old | new:
            yield from _differences(f"{path}.{key}", old.get(key), new.get(key))
    elif _is_hosts(old) and _is_hosts(new):
        added, removed = set(new or ()) - set(old or ()), set(old or ()) - set(new or ())
        changes = [f"{verb} {host_ranges(hosts)}" for verb, hosts in (("add", added), ("remove", removed)) if hosts]
        yield f"{path}: {', '.join(changes) or 'another order'}"
    else:
        yield f"{path}: {_value(old)} -> {_value(new)}"


def _is_hosts(value: Any) -> bool:
    """A newer status may have lists of other things."""
    return value is None or (isinstance(value, list) and all(isinstance(each, str) for each in value))


def _value(value: Any) -> str:
    return "unset" if value is None else msgspec.json.encode(value).decode().removesuffix(".0")
