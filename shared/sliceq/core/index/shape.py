"""A request's shape: all that decides where it fits. Requests of one shape are decided once."""

from collections.abc import Container, Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from sliceq.core.index.grades import is_graded, least_like
from sliceq.core.index.needs import Need, needs_of
from sliceq.core.state.windows import Steps, alternatives, counts_opportunities, final_steps, open_steps
from sliceq.model.constraint import ANYWHERE, And, Constraint, Or, Tags, Target, walk
from sliceq.model.names import split_name
from sliceq.model.resource import Resource, Spec, Tier
from sliceq.model.sizes import Chips, summable

_PRIORITIES = 1 << 32
"""How many a queue or a qos can have."""

# What a target that counts no other request comes to, whatever its tag is called.
_CARRIED, _NOT_CARRIED = Target("self", "carried"), Target("self", "not-carried")


class Shape(Struct, frozen=True, cache_hash=True):
    tier: Tier
    needs: tuple[Need, ...]
    """Of each node, largest first."""
    whole_chips: int
    """In all. So many must be free."""
    project: str = ""
    """Only where it matters: for reservations, and for a constraint's `app-id/`."""
    reservation: str | None = None
    has_tags: bool = False
    """Another request's constraint may then keep it off some hosts."""
    constraints: tuple[Constraint, ...] = ()
    """Those that its windows leave open, most wanted first. The last allows all that is open."""
    own_targets: frozenset[Target] = frozenset()
    """The constraints' targets that count the request's own hosts."""
    relaxed: "Shape | None" = None
    """While it counts opportunities: its shape once every window has passed."""

    borrows: bool = False
    """It stands for an on-demand request that would start beyond its quota."""
    resumable: bool = False
    level: int = 0
    """That of its `TurnStanding`."""

    queue: str | None = None
    qos: str | None = None
    priority: int = 0
    """From `priority_of`, and not the one by which a share ranks its own requests."""
    hosts: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    turns: frozenset[object] | None = None
    """Only while it is judged: the classes of work whose turn it may take."""

    @property
    def chips(self) -> Chips:
        return self.whole_chips + sum(summable(need.chips) for need in self.needs if need.is_part)

    @property
    def is_simple(self) -> bool:
        """A search for it never goes back on a choice, and there are few such shapes."""
        return not (self.constraints or self.hosts or self.exclude) and self.needs[0] == self.needs[-1]

    def unconstrained(self) -> "Shape":
        return replace(self, has_tags=False, constraints=(), own_targets=frozenset(), relaxed=None)

    def anywhere(self) -> "Shape":
        """Within its queue."""
        return replace(self.unconstrained(), hosts=(), exclude=())


def priority_of(spec: Spec) -> int:
    """One number that sorts by its queue's priority, and then its qos's.

    Those that an operator has put first are above all of these, and the last of them is highest.
    """
    if spec.first is not None:
        return _PRIORITIES**2 + spec.first
    return spec.policy.priority * _PRIORITIES + spec.policy.qos_priority if spec.policy else 0


def in_line(shape: Shape) -> Shape:
    """Requests that differ only in how many cores and how much memory they name share the line of the least."""
    if shape.relaxed or not is_graded(shape.needs):
        return shape
    least = least_like(shape.needs[0].named)
    return _one_of(replace(shape, needs=tuple([replace(need, named=least) for need in shape.needs])))


@lru_cache(maxsize=1024)
def _one_of(shape: Shape) -> Shape:
    """Equal shapes are quicker to compare if they are the same."""
    return shape


def namespaces_of(resource: Resource) -> set[str]:
    """Those through which other requests see its tags. Its project counts as one of its labels."""
    labels = (f"app-tag/{label}" for label in (resource.project, *resource.spec.labels))
    return {"all", "not-self", f"app-id/{split_name(resource.name).id}", *labels}


@lru_cache(maxsize=1024)
def tests_of_others(constraint: Constraint | None) -> tuple[tuple[Tags, Target], ...]:
    """The parts that count other requests' members, each with the target that does."""
    parts = [part for part in walk(constraint) if isinstance(part, Tags)] if constraint else []
    return tuple((part, target) for part in parts for target in part.targets if target.namespace != "self")


def tags_of_others(shape: Shape) -> set[str]:
    return {target.tag for constraint in shape.constraints for _, target in tests_of_others(constraint)}


def shape_of(resource: Resource, private_tags: Container[str] = ()) -> Shape:
    """`private_tags` are those that no other request carries, so their names make no difference."""
    spec, plain = resource.spec, _without_its_constraint(resource)
    if spec.constraint is None:
        return plain
    steps = open_steps(resource)
    if counts_opportunities(spec.constraint, steps):
        shape = _constrained(plain, resource, alternatives(spec.constraint, steps), ())
        return replace(shape, relaxed=final_shape_of(resource))
    return _constrained(plain, resource, alternatives(spec.constraint, steps), private_tags)


def final_shape_of(resource: Resource) -> Shape:
    """Once every window has passed."""
    spec, plain = resource.spec, _without_its_constraint(resource)
    if spec.constraint is None:
        return plain
    return _constrained(plain, resource, [_loosest(spec.constraint, final_steps(spec.constraint))], ())


def loosest_as_written(resource: Resource) -> Shape:
    """With all that its windows allow now, under its own names for its tags."""
    assert resource.spec.constraint is not None
    constraint = _loosest(resource.spec.constraint, open_steps(resource))
    own = frozenset(target for target in _targets([constraint]) if _counts_own_members(resource, target))
    return replace(final_shape_of(resource), project=resource.project, constraints=(constraint,), own_targets=own)


def _without_its_constraint(resource: Resource) -> Shape:
    spec, tier, needs = resource.spec, resource.tier, needs_of(resource)
    shape = Shape(
        tier,
        needs,
        int(needs[0].chips) if len(needs) == 1 else sum(int(need.chips) for need in needs),
        project=resource.project if tier is Tier.RESERVED else "",
        reservation=spec.reservation,
        has_tags=bool(spec.tags),
        borrows=resource.borrowing,
        resumable=spec.resumable,
        level=resource.standing.level if resource.standing else 0,
        queue=spec.queue,
        qos=spec.qos,
        priority=priority_of(spec),
        hosts=spec.hosts,
        exclude=spec.exclude,
    )
    return shape if spec.nodes[0].resources else _one_of(shape)


def _loosest(constraint: Constraint, steps: Steps) -> Constraint:
    return alternatives(constraint, steps)[-1]


def _constrained(
    plain: Shape, resource: Resource, constraints: Sequence[Constraint], private_tags: Container[str]
) -> Shape:
    if constraints[0] == ANYWHERE:
        return plain
    names, own = {}, set()
    for target in _targets(constraints):
        is_own = _counts_own_members(resource, target)
        is_private = target.namespace == "self" or target.tag in private_tags
        names[target] = (_CARRIED if is_own else _NOT_CARRIED) if is_private else target
        own |= {names[target]} if is_own else set()
    names_a_request = any(target.namespace.startswith("app-id/") for target in names.values())
    return replace(
        plain,
        project=resource.project if names_a_request else plain.project,
        constraints=tuple(_renamed(constraint, names) for constraint in constraints),
        own_targets=frozenset(own),
    )


def _targets(constraints: Sequence[Constraint]) -> set[Target]:
    return {target for each in constraints for part in walk(each) if isinstance(part, Tags) for target in part.targets}


def _counts_own_members(resource: Resource, target: Target) -> bool:
    if target.tag not in resource.spec.tags or target.namespace == "not-self":
        return False
    return target.namespace == "self" or target.namespace in namespaces_of(resource)


def _renamed(part: Constraint, names: dict[Target, Target]) -> Constraint:
    if isinstance(part, Tags):
        return replace(part, targets=tuple(sorted({names[target] for target in part.targets})))
    if isinstance(part, And | Or):
        return replace(part, children=tuple(_renamed(child, names) for child in part.children))
    return part
