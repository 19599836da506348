"""Which pools, and which of their racks, a job may use."""

import re

from sliceq.api.summaries import PoolSummary
from sliceq.model.errors import some
from sliceq.model.slurm import GPU_ATTRIBUTE, OVERLAP_PREFIX, PARTITION_ATTRIBUTE
from sliceq_slurm.errors import Failure, unsupported
from sliceq_slurm.reading.arguments import Options, listed
from sliceq_slurm.reading.sizing import gpus_asked

_TRUE = ("true", "yes")


def default_partition(pools: list[PoolSummary]) -> PoolSummary | None:
    """Where a job goes that asks for no GPU."""
    return min(pools, key=lambda pool: (not pool.runs_jobs, not pool.is_cpu), default=None)


def features_of(pool: PoolSummary) -> dict[str, list[str]]:
    """Each with the constraints of which any gives it. `ib: true` is the feature ib, and so is `fabric: ib`."""
    features: dict[str, list[str]] = {}
    for name, value in pool.attributes:
        if name != PARTITION_ATTRIBUTE and not name.startswith(OVERLAP_PREFIX):
            words = [name] if value.lower() in _TRUE else value.split("+") if name == GPU_ATTRIBUTE else [value]
            for word in words:
                features.setdefault(word.lower(), []).append(f"{name}={value}")
    return features


def gpu_type_of(pool: PoolSummary) -> str:
    types = [value for name, value in pool.attributes if name == GPU_ATTRIBUTE and value.lower() not in _TRUE]
    return types[0] if len(types) == 1 else pool.name


def mixes_gpus(pool: PoolSummary) -> bool:
    return any(name == GPU_ATTRIBUTE and "+" in value for name, value in pool.attributes)


def _is_named(pool: PoolSummary, word: str) -> bool:
    name = pool.name.lower()
    return word in (name, *name.split("-"), *re.split("[-+]", name))


def _wanted_features(options: Options) -> list[list[str]]:
    """One of each list is needed. A type of GPU counts as a feature."""
    text = options.get("constraint", "")
    if re.search(r"[\[\]*()]", text) or ("|" in text and re.search("[&,]", text)):
        raise unsupported(f"--constraint={text}", "join features with either & or |")
    features = [part.split("|") for part in re.split("[&,]", text.lower()) if part]
    return features + [[each.type.lower()] for each in gpus_asked(options) if each.type]


def placement_in(pool: PoolSummary, options: Options) -> list[str] | None:
    """The constraints that give the job its features there. None if the pool lacks one."""
    constraints, features = [], features_of(pool)
    for choice in _wanted_features(options):
        if not any(_is_named(pool, word) for word in choice):
            if not (found := [*dict.fromkeys(each for word in choice for each in features.get(word, ()))]):
                return None
            constraints.append(found[0] if len(found) == 1 else f"OR({':'.join(found)})")
    return constraints


def _having(pools: list[PoolSummary], attribute: str, value: str) -> list[PoolSummary]:
    return [pool for pool in pools if (attribute, value) in pool.attributes]


def _overlapped_by(pools: list[PoolSummary], name: str) -> list[PoolSummary]:
    return _having(pools, OVERLAP_PREFIX + name, "true")


def pools_called(pools: list[PoolSummary], name: str) -> list[PoolSummary]:
    """Those whose every job is in that partition. One of mixed hardware is several, such as gpu-a100 and gpu-v100."""
    exact = [pool for pool in pools if pool.name == name] or _having(pools, PARTITION_ATTRIBUTE, name)
    if exact or _overlapped_by(pools, name):
        return exact
    return [pool for pool in pools if f"{pool.name.lower()}-".startswith(f"{name.lower()}-")]


def pools_serving(pools: list[PoolSummary], name: str) -> list[PoolSummary]:
    """Those that a job for that partition may go to."""
    return pools_called(pools, name) or _overlapped_by(pools, name)


def _named(pools: list[PoolSummary], name: str) -> list[PoolSummary]:
    alike = pools_serving(pools, name)
    if not alike:
        known = some([pool.name for pool in pools if pool.runs_jobs])
        raise Failure(f"Invalid partition name specified: --partition={name}; use one of: {known}")
    return alike


def pools_for(options: Options, pools: list[PoolSummary]) -> list[PoolSummary]:
    """In order of preference."""
    named = [*dict.fromkeys(pool for name in listed(options, "partition") for pool in _named(pools, name))]
    if not (usable := named or [pool for pool in pools if pool.runs_jobs]):
        raise Failure("No pool runs jobs: that takes `driver: {kind: agent}` in the fleet")
    asked = gpus_asked(options)
    if asked and not (usable := [pool for pool in usable if not pool.is_cpu]):
        where = f"--partition={options['partition']}" if named else "this cluster"
        raise Failure(f"Invalid generic resource (gres) specification: {where} has no GPUs for --gres or --gpus")
    if not (fitting := [pool for pool in usable if placement_in(pool, options) is not None]):
        given = [f"--{name}={options[name]}" for name in options if re.match("constraint|gres$|gpus", name)]
        known = some(sorted({word for pool in usable for word in (pool.name, *features_of(pool))}))
        raise Failure(f"Invalid feature specification: no node has {' '.join(given)}; there are: {known}")
    if any(each.type for each in asked):
        return [pool for pool in fitting if not mixes_gpus(pool)] or fitting
    if asked or len(listed(options, "partition")) > 1:
        return fitting
    return [pool for pool in fitting if pool.is_cpu] or (fitting if named else fitting[:1])
