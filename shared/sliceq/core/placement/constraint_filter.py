"""Says which hosts pass a plain constraint for a request's next member."""

from enum import Enum, auto

from sliceq.core.index.layout import HostSet, Layout
from sliceq.core.index.shape import Shape
from sliceq.core.index.tags import TagCount, TagCounts
from sliceq.model.constraint import And, Attribute, Constraint, Or, Scope, Tags, Target, walk


class OtherTags(Enum):
    """What to assume of other requests' tags."""

    AS_NOW = auto()
    OFF_THE_HOSTS = auto()
    """Those that it shuns will have left the hosts that it takes, though not their racks."""
    OUT_OF_THE_WAY = auto()
    """They will have left its racks and blocks too."""
    ANYWHERE = auto()
    """They will be wherever that helps, and nowhere else."""


class ConstraintFilter:
    """The members that `place` adds must be taken out again: the pool's counts are shared."""

    def __init__(
        self, constraint: Constraint, shape: Shape, layout: Layout, tag_counts: TagCounts, other_tags: OtherTags
    ) -> None:
        self._constraint = constraint
        self._shape = shape
        self._layout = layout
        self._tag_counts = tag_counts
        self._other_tags = other_tags
        self._own_targets = shape.own_targets
        self._beside: dict[Target, HostSet] = {}
        self._parts = list(walk(constraint))
        counted = {(target, part.scope) for part in self._parts if isinstance(part, Tags) for target in part.targets}
        self._own = {key: TagCount(layout, key[1]) for key in counted}
        self._all = {
            key: own if key[0].namespace == "self" else tag_counts.of(*key, shape.project)
            for key, own in self._own.items()
        }
        self._moving = {t for key in counted if key[0] in shape.own_targets for t in (self._own[key], self._all[key])}

    @property
    def counts_own_members(self) -> bool:
        return bool(self._moving)

    @property
    def only_narrows(self) -> bool:
        """Whether, after the first member, a host that fails can never come to pass."""
        return not any(isinstance(part, Or) for part in self._parts)

    def confines_to_one_rack(self) -> bool:
        return self.only_narrows and any(
            part.scope is not Scope.BLOCK and part.min > 0 and self._is_first_of(target, part.scope)
            for part in self._parts
            if isinstance(part, Tags)
            for target in part.targets
            if self._other_tags is not OtherTags.ANYWHERE or target.namespace == "self"
        )

    def ceilings(self) -> list[tuple[Scope, int]]:
        """For each scope that limits them, the most members that one host, rack or block can take."""
        limits = (
            part for part in self._parts if isinstance(part, Tags) and self._own_targets.intersection(part.targets)
        )
        return [(part.scope, part.max + 1) for part in limits if part.max is not None] if self.only_narrows else []

    def place(self, host: int, by: int) -> None:
        for count in self._moving:
            count.change(host, by)

    def alike(self, host: int) -> HostSet:
        """The hosts of its rack that no part of the constraint can tell from it."""
        hosts = self._layout.around(host, Scope.RACK)
        for counts in (self._own, self._all):
            for (_, scope), count in counts.items():
                if scope is Scope.NODE:
                    hosts &= next(seeing for seeing in count.by_count.values() if seeing >> host & 1)
        return hosts

    def passing(self) -> HostSet:
        return self._passing(self._constraint)

    def failures(self, hosts: HostSet) -> dict[Constraint, HostSet]:
        """The leaf that each of these hosts fails: of an AND its first, and of an OR its last, as in YARN."""
        failed: dict[Constraint, HostSet] = {}

        def blame(part: Constraint, suspects: HostSet) -> None:
            if not (suspects := suspects & ~self._passing(part)):
                return
            if not isinstance(part, And | Or):
                failed[part] = failed.get(part, 0) | suspects
                return
            for child in part.children if isinstance(part, And) else part.children[-1:]:
                blame(child, suspects)
                suspects &= self._passing(child)

        blame(self._constraint, hosts)
        return failed

    def _passing(self, part: Constraint) -> HostSet:
        everything = self._layout.everything
        hosts = everything if isinstance(part, And | Tags) else 0
        match part:
            case Tags():
                for target in part.targets:
                    hosts &= self._with_enough(part, target) & self._with_few_enough(part, target)
            case Attribute():
                for value in part.values:
                    hosts |= self._layout.with_attribute(part.name, value)
                hosts = hosts if part.equal else everything & ~hosts
            case And():
                for child in part.children:
                    hosts &= self._passing(child)
            case Or():
                for child in part.children:
                    hosts |= self._passing(child)
        return hosts

    def _is_first_of(self, target: Target, scope: Scope) -> bool:
        return target in self._own_targets and self._all[target, scope].total == 0

    def _with_few_enough(self, part: Tags, target: Target) -> HostSet:
        others_stay = self._other_tags is OtherTags.AS_NOW or (
            self._other_tags is OtherTags.OFF_THE_HOSTS and part.scope is not Scope.NODE
        )
        return (self._all if others_stay else self._own)[target, part.scope].between(0, part.max)

    def _with_enough(self, part: Tags, target: Target) -> HostSet:
        counts_others = target.namespace != "self"
        # Without the waiver for the first member, "all in one rack" could never start.
        if not part.min or self._is_first_of(target, part.scope):
            return self._layout.everything
        if counts_others and self._other_tags is OtherTags.ANYWHERE:
            return self._layout.everything
        hosts = self._all[target, part.scope].between(part.min, None)
        if counts_others and part.scope is Scope.NODE and self._other_tags is not OtherTags.AS_NOW:
            return hosts & self._with_room_beside(target)
        return hosts

    def _with_room_beside(self, target: Target) -> HostSet:
        """A host that is emptied for it must keep a carrier of the tag."""
        if target not in self._beside:
            spare = self._layout.chips_per_host - self._shape.needs[-1].chips
            parts = (part for each in self._tag_counts.carriers(target, self._shape.project) for part in each.placement)
            self._beside[target] = self._layout.set_of(part.host for part in parts if len(part.chips) <= spare)
        return self._beside[target]
