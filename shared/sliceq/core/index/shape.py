"""A request's shape: all that decides where it fits. Requests of one shape are decided once."""

from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from sliceq.core.state.windows import Steps, final_steps, open_steps
from sliceq.model.constraint import Constraint, Scope, Tags, Target, walk
from sliceq.model.names import split_name
from sliceq.model.resource import Resource, Tier

_chips_of = attrgetter("chips")


class Shape(NamedTuple):
    tier: Tier
    sizes: tuple[int, ...]
    """In falling order."""
    project: str = ""
    """Only where it matters: for reservations, and for a constraint's `app-id/`."""
    reservation: str | None = None
    constraint: Constraint | None = None
    steps: Steps = ()
    own_targets: frozenset[Target] = frozenset()
    """The constraint's targets that count the request's own hosts."""

    def relaxed(self) -> "Shape":
        """As it will be once every window has passed."""
        return self._replace(steps=final_steps(self.constraint))


def namespaces_of(resource: Resource) -> set[str]:
    """Those through which other requests see its tags. Its project counts as one of its labels."""
    labels = (f"app-tag/{label}" for label in (resource.project, *resource.spec.labels))
    return {"all", "not-self", f"app-id/{split_name(resource.name).id}", *labels}


@lru_cache(maxsize=1024)
def tests_of_others(constraint: Constraint | None) -> tuple[tuple[Scope, str], ...]:
    """The scopes and tags in which it counts other requests' members."""
    parts = [part for part in walk(constraint) if isinstance(part, Tags)] if constraint else []
    return tuple((part.scope, target.tag) for part in parts for target in part.targets if target.namespace != "self")


@lru_cache(maxsize=1024)
def _plain_shape(tier: Tier, sizes: tuple[int, ...], project: str, reservation: str | None) -> Shape:
    return Shape(tier, sizes, project if tier is Tier.RESERVED else "", reservation)


def shape_of(resource: Resource) -> Shape:
    spec = resource.spec
    sizes = tuple(sorted(map(_chips_of, spec.nodes), reverse=True))
    if spec.constraint is None:
        return _plain_shape(spec.tier, sizes, resource.project, spec.reservation)
    own_namespaces = namespaces_of(resource) ^ {"self", "not-self"}
    targets = (target for part in walk(spec.constraint) if isinstance(part, Tags) for target in part.targets)
    own = frozenset(target for target in targets if target.tag in spec.tags and target.namespace in own_namespaces)
    return Shape(spec.tier, sizes, resource.project, spec.reservation, spec.constraint, open_steps(resource), own)
