"""What an import could not carry over, by how much it matters."""

from collections.abc import Callable
from enum import IntEnum

from sliceq.parsing.hostlists import abridged


class Rank(IntEnum):
    HIGH = 1
    """It changes who may use what, or jobs may fail or be refused."""
    MEDIUM = 2
    """Jobs run, but in another order, or with other limits or sizes."""
    LOW = 3
    """Few will notice."""


Remark = Callable[[Rank, str], None]


class Omissions:
    """Each remark says what is lost, and what to use instead. One that holds for many hosts or names is made once."""

    def __init__(self) -> None:
        self._subjects: dict[tuple[Rank, str, str], dict[str, None]] = {}

    def add(self, rank: Rank, remark: str, *hosts: str) -> None:
        self.about("", *hosts)(rank, remark)

    def about(self, kind: str, *names: str) -> Remark:
        """Makes remarks about things of this kind, such as `partition`. Those of no kind are hosts."""
        return lambda rank, remark: self._subjects.setdefault((rank, kind, remark), {}).update(dict.fromkeys(names))

    def lines(self) -> list[str]:
        lines = []
        for (rank, kind, remark), subjects in sorted(self._subjects.items(), key=lambda item: item[0][0]):
            about = f"{kind} {', '.join(subjects)}" if kind else abridged(list(subjects)) if subjects else ""
            lines.append(": ".join(filter(None, (rank.name, about, remark))))
        return lines
