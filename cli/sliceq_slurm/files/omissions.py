"""What an import left out."""

from sliceq.parsing.hostlists import abridged


class Omissions:
    """A remark that holds for many hosts is made once, with all of them."""

    def __init__(self) -> None:
        self._hosts: dict[str, dict[str, None]] = {}

    def add(self, remark: str, *hosts: str) -> None:
        self._hosts.setdefault(remark, {}).update(dict.fromkeys(hosts))

    def lines(self) -> list[str]:
        return [f"{abridged(list(hosts))}: {remark}" if hosts else remark for remark, hosts in self._hosts.items()]
