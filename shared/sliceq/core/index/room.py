"""What is left of one host, and whether a node fits in that."""

from collections.abc import Iterable, Sequence

from sliceq.core.index.needs import Need, Pick
from sliceq.model.sizes import HostSize, summable

_Detail = tuple[Pick, bool]
"""A pick, and whether it is only claimed."""

_LEAST_USEFUL_SHARE = 8
"""A free chip is of no use with less than one part in so many of its share of the memory."""


class Room:
    """A chip may be allocated, claimed and drained at once.

    Cores and memory that are claimed count beside those of the victims, who still have them.
    """

    __slots__ = ("allocated", "claimed", "cores", "details", "drained", "host", "memory_mib", "mixes_projects", "size")

    def __init__(self, host: int, size: HostSize, mixes_projects: bool) -> None:
        self.host, self.size, self.mixes_projects = host, size, mixes_projects
        self.allocated = self.claimed = self.drained = 0
        """Whole chips, a bit for each."""
        self.cores = self.memory_mib = 0
        """Those that are taken."""
        self.details: tuple[_Detail, ...] = ()
        """The picks that have a part of a chip, or count against a queue's cores."""

    def add(self, pick: Pick, is_claim: bool = False) -> None:
        need = pick.need
        if need.is_part or need.core_caps:
            self.details += ((pick, is_claim),)
        if not need.is_part:
            if is_claim:
                self.claimed |= pick.chips
            else:
                self.allocated |= pick.chips
        self.cores += pick.cores
        self.memory_mib += pick.memory_mib

    def remove(self, pick: Pick, is_claim: bool = False) -> None:
        need = pick.need
        if need.is_part or need.core_caps:
            index = self.details.index((pick, is_claim))
            self.details = self.details[:index] + self.details[index + 1 :]
        if not need.is_part:
            if is_claim:
                self.claimed &= ~pick.chips
            else:
                self.allocated &= ~pick.chips
        self.cores -= pick.cores
        self.memory_mib -= pick.memory_mib

    @property
    def free_chips(self) -> int:
        """A bit for each that nobody has any of."""
        taken = self.allocated | self.claimed | self.drained
        for pick, _ in self.details:
            taken |= pick.chips
        return (1 << self.size.chips) - 1 & ~taken

    @property
    def spare_cores(self) -> int:
        return self.size.cores - self.cores

    @property
    def spare_memory(self) -> int:
        return self.size.memory_mib - self.memory_mib

    def cores_for(self, need: Need) -> int:
        spare = self.spare_cores
        for title, most in need.core_caps if self.size.cores else ():
            used = sum(pick.cores for pick, _ in self.details if any(title == own for own, _ in pick.need.core_caps))
            spare = min(spare, most - used)
        return spare

    def pick(self, need: Need) -> Pick | None:
        """What one host of that node would get here. It takes nothing."""
        cores, memory = need.cores_and_memory_on(self.size)
        if (cores and cores > self.cores_for(need)) or (memory and memory > self.spare_memory):
            return None
        if need.is_part:
            chips = self.chip_to_share(need) or _lowest(self.free_chips, 1)
        else:
            chips = _lowest(self.free_chips, int(need.chips_on(self.size)))
        return None if chips is None else Pick(self.host, chips, cores, memory, need)

    def chip_to_share(self, need: Need) -> int | None:
        """Of those that are shared already, the fullest that has room."""
        closed, used = self.allocated | self.claimed | self.drained, dict[int, float]()
        for pick, _ in self.details:
            if pick.need.is_part:
                used[pick.chips] = used.get(pick.chips, 0) + summable(pick.need.chips)
                if pick.need.project != need.project and not self.mixes_projects:
                    closed |= pick.chips
        open_chips = [chip for chip, part in used.items() if not chip & closed and part + summable(need.chips) <= 1]
        return min(open_chips, key=lambda chip: (-used[chip], chip), default=None)

    def takes(self, needs: Sequence[Need]) -> bool:
        """All of them at once."""
        if len(needs) == 1:
            return self.pick(needs[0]) is not None
        room = self.copy()
        for need in needs:
            if (pick := room.pick(need)) is None:
                return False
            room.add(pick)
        return True

    def copy(self) -> "Room":
        room = self.with_only(())
        room.allocated, room.claimed, room.details = self.allocated, self.claimed, self.details
        room.cores, room.memory_mib = self.cores, self.memory_mib
        return room

    def has_left(self, pick: Pick) -> bool:
        """Those very chips, whatever is claimed."""
        parts = [summable(need.chips) for need in self.sharers_of(pick.chips)]
        if pick.chips & self.allocated:
            return False
        return sum(parts) + summable(pick.need.chips) <= 1 if pick.need.is_part else not parts

    def sharers_of(self, chips: int) -> list[Need]:
        return [each.need for each, is_claim in self.details if each.chips & chips and not is_claim]

    def with_only(self, picks: Iterable[Pick]) -> "Room":
        room = Room(self.host, self.size, self.mixes_projects)
        room.drained = self.drained
        for pick in picks:
            room.add(pick)
        return room

    def stranded(self) -> tuple[int, int]:
        """How many free chips have too little left to be of any use, and how many have less than their share."""
        size, free = self.size, self.free_chips.bit_count()
        of_use = with_share = free
        if size.cores:
            of_use = min(of_use, self.spare_cores)
            with_share = min(with_share, self.spare_cores * size.chips // size.cores)
        if size.memory_mib:
            of_use = min(of_use, self.spare_memory * size.chips * _LEAST_USEFUL_SHARE // size.memory_mib)
            with_share = min(with_share, self.spare_memory * size.chips // size.memory_mib)
        return free - max(0, of_use), free - max(0, with_share)


def _lowest(chips: int, count: int) -> int | None:
    """That many of them, if there are."""
    if chips.bit_count() <= count:
        return chips if chips.bit_count() == count else None
    rest = chips
    for _ in range(count):
        rest &= rest - 1
    return chips ^ rest
