"""How one fleet differs from another, in the fleet file's own terms."""

from collections.abc import Iterator
from typing import Any

import msgspec

from sliceq.client.fleet_views import fleets_json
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
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(f"{path}.{key}", old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list):
        added, removed = set(new) - set(old), set(old) - set(new)
        changes = [f"{verb} {host_ranges(hosts)}" for verb, hosts in (("add", added), ("remove", removed)) if hosts]
        yield f"{path}: {', '.join(changes) or 'another order'}"
    elif isinstance(old, dict) or isinstance(new, dict):
        yield f"{path}: {'add' if old is None else 'remove'}"
    else:
        yield f"{path}: {_value(old)} -> {_value(new)}"


def _value(value: Any) -> str:
    return "unset" if value is None else msgspec.json.encode(value).decode().removesuffix(".0")
