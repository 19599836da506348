"""What a pod asks of its Node, counted as Kubernetes' scheduler and kubelet count it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache, reduce
from operator import or_
from typing import Any

from lightkube.utils.quantity import parse_quantity

CPU, MEMORY = "cpu", "memory"
MILLICORES = 1000
TOO_MUCH = 2**60
"""It also stands for what is no quantity, which a custom kind's schema may let through."""

Amounts = Counter[str]
"""Of `CPU`, in thousandths of a core, and of `MEMORY`, in bytes."""

_UNITS = {CPU: MILLICORES, MEMORY: 1}


@lru_cache(maxsize=1024)
def _amount(name: str, text: str) -> int:
    try:
        return min(TOO_MUCH, math.ceil((parse_quantity(text) or 0) * _UNITS[name]))
    except (ValueError, ArithmeticError):
        return TOO_MUCH


def amounts_among(quantities: dict[str, Any]) -> Amounts:
    return Counter({name: _amount(name, str(quantities[name])) for name in _UNITS if name in quantities})


def largest(amounts: Iterable[Amounts]) -> Amounts:
    return reduce(or_, amounts)


def of_containers(spec: dict[str, Any], count: Callable[[dict[str, Any]], Counter[str]]) -> Counter[str]:
    """`count` reads a container's `resources`. An init container runs alone, but for the sidecars before it."""
    running, peak = Counter[str](), Counter[str]()
    for container in spec.get("initContainers") or ():
        own = count(container.get("resources") or {})
        peak |= running + own
        if container.get("restartPolicy") == "Always":
            running += own
    for container in spec.get("containers") or ():
        running += count(container.get("resources") or {})
    return running | peak


def _requested(resources: dict[str, Any]) -> Amounts:
    """A limit stands in for a request that is left out."""
    return amounts_among((resources.get("limits") or {}) | (resources.get("requests") or {}))


def requests_of(spec: dict[str, Any]) -> Amounts:
    """The pod's own request overrides its containers'. Its own limit counts only where they ask for nothing."""
    own = spec.get("resources") or {}
    amounts = {**_requested(own), **of_containers(spec, _requested), **amounts_among(own.get("requests") or {})}
    return Counter(amounts) + amounts_among(spec.get("overhead") or {})
