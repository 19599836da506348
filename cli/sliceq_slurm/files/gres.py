"""A host's GPUs, from `Gres=` in slurm.conf and from gres.conf."""

import re
from collections import Counter
from collections.abc import Iterator

from sliceq.model.errors import quoted
from sliceq_slurm.files.conf_lines import Line, facts_in, value_of
from sliceq_slurm.files.omissions import Omissions, Rank

Gpus = Counter[str]
"""How many of each type. A type that is not given is the empty one."""

_COUNT = re.compile(r"([0-9]{1,18})([kmgtp]?)", re.IGNORECASE)
_MIG_PROFILE = re.compile(r"[0-9]g\.[0-9]+gb")
_EVERY_HOST = ""
_COUNTED = ("gpu", "shard")


def is_mig(gpus: Gpus) -> bool:
    return any(map(_MIG_PROFILE.search, gpus))


def _resources(node: Line) -> Iterator[tuple[str, str, int]]:
    """The name, the type and the count of each. One that jobs do not use up has that in its name."""
    for item in filter(None, re.sub(r"\([^()]*\)|\s", "", value_of(node, "gres")).split(",")):
        name, *rest = item.lower().split(":")
        if name not in _COUNTED or "no_consume" in rest:
            yield item if name in _COUNTED else name, "", 0
            continue
        count = _COUNT.fullmatch(rest[-1]) if rest else None
        kinds = rest[:-1] if count else rest
        if len(kinds) > 1:
            raise node["gres"].wrong(f"{quoted(item)} is not {name}[:TYPE][:COUNT]")
        yield name, "".join(kinds), int(count[1]) * 1024 ** " kmgtp".index(count[2] or " ") if count else 1


def shards_of(node: Line) -> int:
    return sum(count for name, _, count in _resources(node) if name == "shard")


def _declared(host: str, node: Line, omissions: Omissions) -> Gpus:
    gpus = Gpus()
    for name, kind, count in _resources(node):
        if name == "gpu":
            gpus[kind] += count
        elif name != "shard":
            instead = "share GPUs with `partsPerChip`" if name == "mps" else "mark its hosts with a rack's `attributes`"
            omissions.add(Rank.HIGH, f"the resource {name}, so jobs that ask for it are refused; {instead}", host)
    return +gpus


def _files(line: Line) -> list[str]:
    """Slurm reads `/dev/nvidia[0-3]` as a host list."""
    return line["file"]._replace(value=re.sub(r"[/:]", "_", line["file"].value)).hosts() if "file" in line else []


class GresConf:
    def __init__(self, lines: list[Line], all_hosts: int = 1) -> None:
        self._lines: dict[str, list[Line]] = {}
        for line in lines:
            if not {"name", "autodetect"} & line.keys():
                raise next(iter(line.values())).wrong("a line here needs Name or AutoDetect")
            if value_of(line, "name").lower() == "gpu":
                hosts = line["nodename"].hosts() if "nodename" in line else [_EVERY_HOST]
                line["name"].count_facts(facts_in(line) * (len(hosts) if "nodename" in line else all_hosts))
                for host in hosts:
                    self._lines.setdefault(host, []).append(line)

    def gpus_of(self, host: str, node: Line, omissions: Omissions) -> Gpus:
        """As in Slurm, slurm.conf has the last word on the count. gres.conf can add the types."""
        declared = _declared(host, node, omissions)
        lines = self._lines.get(host, []) + (self._lines.get(_EVERY_HOST, []) if declared else [])
        if not lines:
            return declared
        found, files = Gpus(), []
        for line in lines:
            own = _files(line)
            found[value_of(line, "type").lower()] += line["count"].whole() if "count" in line else len(own) or 1
            files += own
        if found.total() != declared.total():
            remark = f"the {found.total()} GPUs of gres.conf; slurm.conf says {declared.total()}"
            omissions.add(Rank.MEDIUM, f"{remark}, so check `chipsPerHost`", host)
            return declared
        if any({"cores", "cpus", "links"} & line.keys() for line in lines):
            omissions.add(Rank.LOW, "Cores and Links of gres.conf; a job may get any of its host's free cores", host)
        numbers = sorted(int(match[1]) for file in files if (match := re.fullmatch(r"_dev_nvidia([0-9]+)", file)))
        if numbers != list(range(len(numbers))):
            remark = "which device files are used; the agent takes a host's GPUs from the first on"
            omissions.add(Rank.HIGH, f"{remark}, so count them all and use `sliceq host drain --chips`", host)
        return +found if list(declared) == [""] else declared
