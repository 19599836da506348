"""A job's size, from the columns in which sacct gives its trackable resources (TRES)."""

import re
from collections.abc import Sequence
from functools import lru_cache

from sliceq_slurm.history.recorded import Garbled, Size, Unusable

_CORES = ("alloccpus", "ncpus")
_NODES = ("allocnodes", "nnodes")
SIZE_COLUMNS = (*_CORES, *_NODES, "reqcpus", "reqmem")
_COUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)([KM]?)")
_MEMORY = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)([KMGTP]?)([cn?]?)", re.IGNORECASE)
# Slurm 17 could print the number that it makes of the name `gpu`.
_GRES = re.compile(r"(?:per_(node|job):)?(?:gres[:/])?(?:gpu|7696487)(?::(?![0-9]+$)([^:]+))?(?::([0-9]{1,9}))?")

Cells = dict[str, str]


def _count(text: str, what: str) -> int:
    """Without --noconvert, sacct writes 2048 as 2K."""
    if not (match := _COUNT.fullmatch(text)):
        raise Garbled(f"the number of {what} is not a number")
    return round(float(match[1]) * {"": 1, "K": 2**10, "M": 2**20}[match[2]])


@lru_cache(maxsize=4096)
def _tres(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in text.split(",") if item]
    if not all(amount for _, _, amount in pairs):
        raise Garbled("TRES is not a list such as cpu=8,gres/gpu=2")
    return {name.strip().lower(): amount.strip() for name, _, amount in pairs}


def _first_filled(cells: Cells, columns: Sequence[str]) -> str | None:
    return next((cells[column] for column in columns if cells.get(column)), None)


def size_in(cells: Cells) -> Size:
    given = _tres(cells.get("alloctres", ""))
    tres = given or _tres(cells.get("reqtres", ""))
    nodes = _count(tres.get("node") or _first_filled(cells, _NODES) or "0", "nodes") or None
    cores = _count(
        given.get("cpu") or _first_filled(cells, _CORES) or tres.get("cpu") or cells.get("reqcpus") or "0", "cores"
    )
    memory, is_per_host = _memory(cells, given, cores)
    size = Size(cores, nodes, has_gpus=False, cores=cores, memory_mib=memory, memory_is_per_host=is_per_host)
    gpus, typed = _devices(tres, "gres/gpu", "GPUs")
    if not gpus:
        typed = _gres(cells, nodes)
        gpus = sum(typed.values())
    shards, typed = (0, typed) if gpus else _devices(tres, "gres/shard", "shards")
    if gpus or shards:
        gpu = next(iter(typed)) if len(typed) == 1 else ""
        return size._replace(chips=gpus or shards, has_gpus=True, gpu=gpu, in_shards=not gpus)
    if any(name.startswith("gres/mps") for name in tres):
        raise Unusable("the job had a part of a GPU through MPS, whose size the row does not give")
    if not cores:
        raise Unusable("the job has no GPUs, and its cores are not known; add AllocCPUS to --format")
    return size


def _devices(tres: dict[str, str], name: str, what: str) -> tuple[int, dict[str, int]]:
    """How many in all, and of each type."""
    typed = {key.partition(":")[2]: _count(n, what) for key, n in tres.items() if key.startswith(f"{name}:")}
    return _count(tres.get(name, "0"), what) or sum(typed.values()), typed


def _memory(cells: Cells, given: dict[str, str], cores: int) -> tuple[float, bool]:
    """In MiB, and whether that is for each host. An older ReqMem ends in `c` for a core or `n` for a node."""
    text = given.get("mem") or cells.get("reqmem") or _tres(cells.get("reqtres", "")).get("mem") or "0"
    if not (match := _MEMORY.fullmatch(text)):
        raise Garbled("its memory is not a size such as 64G, 4000Mc or 16Gn")
    mib, per = float(match[1]) * 1024.0 ** ("KMGTP".index(match[2].upper() or "M") - 1), match[3].lower()
    return mib * cores if per == "c" else mib, per == "n"


def _gres(cells: Cells, nodes: int | None) -> dict[str, int]:
    """The columns that Slurm had until 20.02. AllocGRES counts the whole job."""
    gpus: dict[str, int] = {}
    for item in (cells.get("allocgres") or cells.get("reqgres", "")).lower().split(","):
        if match := _GRES.fullmatch(item):
            per, kind, count = match.groups("")
            total_is_known = per == "job" or nodes == 1 or (per == "node" and nodes is not None)
            if not total_is_known and not cells.get("allocgres"):
                raise Unusable("ReqGRES may count one node or all; add NNodes and AllocGRES to --format")
            times = nodes if per == "node" and nodes else 1
            gpus[kind] = gpus.get(kind, 0) + int(count or 1) * times
    return gpus
