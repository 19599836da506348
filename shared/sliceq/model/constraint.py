"""Placement constraints: a test of one host for one member of a request. `str` gives the text that parses back."""

import re
from collections.abc import Iterator
from enum import StrEnum

from sliceq.model.value import Value

NAME_ATTRIBUTES = ("host", "node")
"""Every host has these, and their value is its name."""
WORD = re.compile(r"[A-Za-z0-9_.~+%/@-]+")
"""A tag with its namespace, or an attribute's name or value."""


class Scope(StrEnum):
    NODE = "node"
    """One host, in YARN's words."""
    RACK = "rack"
    BLOCK = "block"


class Unit(StrEnum):
    MILLISECONDS = "MILLISECONDS"
    OPPORTUNITIES = "OPPORTUNITIES"


class Target(Value, frozen=True, order=True):
    namespace: str
    """`self`, `not-self`, `all`, `app-id/ID` or `app-tag/LABEL`."""
    tag: str

    def __str__(self) -> str:
        return self.tag if self.namespace == "self" else f"{self.namespace}/{self.tag}"


class _Node(Value, frozen=True, tag_field="op"):
    def __and__(self: "Constraint", other: "Constraint") -> "And":  # type: ignore[misc]
        return And((*self.children, other) if isinstance(self, And) else (self, other))

    def __or__(self: "Constraint", other: "Constraint") -> "Or":  # type: ignore[misc]
        return Or((*self.children, other) if isinstance(self, Or) else (self, other))


class Tags(_Node, frozen=True, tag="tags"):
    """Holds if each target's count in the host's scope is within the bounds. The newcomer is not counted."""

    scope: Scope
    targets: tuple[Target, ...]
    min: int
    max: int | None

    def __str__(self) -> str:
        where = ",".join([self.scope, *map(str, self.targets)])
        if (self.min, self.max) in ((1, None), (0, 0)):
            return f"{'in' if self.min else 'notin'},{where}"
        return f"cardinality,{where},{self.min},{UNBOUNDED if self.max is None else self.max}"


UNBOUNDED = 2**31 - 1


class Attribute(_Node, frozen=True, tag="attribute"):
    name: str
    values: tuple[str, ...]
    equal: bool
    """Any of the values, or else none of them."""

    def __str__(self) -> str:
        return f"{self.name}{'=' if self.equal else '!='}{','.join(self.values)}"


class And(_Node, frozen=True, tag="and"):
    children: tuple["Constraint", ...]

    def __str__(self) -> str:
        return f"AND({':'.join(map(str, self.children))})"


class Or(_Node, frozen=True, tag="or"):
    children: tuple["Constraint", ...]

    def __str__(self) -> str:
        return f"OR({':'.join(map(str, self.children))})"


class Timed(Value, frozen=True):
    constraint: "Constraint"
    delay: int | None = None
    """How long this child is the last that is tried. None, on the last child only, is for ever."""
    unit: Unit = Unit.MILLISECONDS

    def __str__(self) -> str:
        if self.delay is None:
            return str(self.constraint)
        return f"timed,{self.delay},{self.unit},{self.constraint}"


class DelayedOr(_Node, frozen=True, tag="delayed_or"):
    """Its children open one after another. Past the last window it stops binding."""

    steps: tuple[Timed, ...]

    def __str__(self) -> str:
        return f"DELAYED_OR({':'.join(map(str, self.steps))})"


Constraint = Tags | Attribute | And | Or | DelayedOr

ANYWHERE = And(())


def walk(constraint: Constraint) -> Iterator[Constraint]:
    """Every part, parents first."""
    yield constraint
    if isinstance(constraint, And | Or):
        for child in constraint.children:
            yield from walk(child)
    elif isinstance(constraint, DelayedOr):
        for step in constraint.steps:
            yield from walk(step.constraint)


def counts_opportunities(constraint: Constraint) -> bool:
    delayed = (part for part in walk(constraint) if isinstance(part, DelayedOr))
    return any(step.delay is not None and step.unit is Unit.OPPORTUNITIES for part in delayed for step in part.steps)
