"""Slurm's limits on resources, such as `cpu=64,gres/gpu:a100=8`, as chips of pools."""

import re

from sliceq.model.errors import quoted
from sliceq_slurm.files.conf_lines import Line, items_of
from sliceq_slurm.files.omissions import Rank, Remark
from sliceq_slurm.files.pools import Pool

Amounts = dict[str, int]

_ITEM = re.compile(r"([^=]+)[=:](-1|[0-9]{1,20}(?:\.[0-9]{1,9})?)([kmgtp]?)", re.IGNORECASE)
_NEEDED_BY_ALL = ("cpu", "mem", "node", "billing")
_MOST = 10**9


def amounts_of(line: Line, key: str) -> Amounts:
    """By resource. -1 takes a limit away."""
    amounts = {}
    for item in items_of(line, key):
        if not (match := _ITEM.fullmatch(item)):
            raise line[key].wrong(f"{quoted(item)} is not a limit such as cpu=64 or gres/gpu=8")
        if match[2] != "-1":
            amounts[match[1].lower()] = min(
                _MOST, int(float(match[2]) * 1024 ** " kmgtp".index(match[3].lower() or " "))
            )
    return amounts


def chips_by_pool(line: Line, key: str, pools: dict[str, Pool], remark: Remark) -> Amounts:
    chips: Amounts = {}
    for resource, amount in amounts_of(line, key).items():
        line[key].count_facts(len(pools))
        is_ban = amount == 0 and resource in _NEEDED_BY_ALL
        counting = [name for name, pool in pools.items() if is_ban or _counts(pool, resource)]
        chips |= {name: min(amount, chips.get(name, amount)) for name in counting}
        lost = f"{line[key].key} of {resource}"
        if resource == "cpu" and len(counting) < len(pools):
            remark(Rank.MEDIUM, f"{lost} on GPU hosts; limit those pools' chips, which count cores and memory too")
        elif not counting and resource.partition(":")[0] != "gres/gpu":
            remark(Rank.MEDIUM, f"{lost}; limit the pools' chips, which count cores and memory too")
        if len(counting) > 1 and amount:
            remark(Rank.MEDIUM, f"{lost} as one sum; it now holds in each pool apart, so you may want to lower it")
    return chips


def _counts(pool: Pool, resource: str) -> bool:
    gpu = pool.hardware.gpu
    if gpu is None:
        return resource == "cpu"
    return resource in ("gres/gpu", *(f"gres/gpu:{each}" for each in gpu.split("+")))
