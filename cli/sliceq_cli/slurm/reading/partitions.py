"""Which pools, and which of their racks, a job may use."""

import re

from sliceq.client.summaries import PoolSummary
from sliceq.model.errors import some
from sliceq_cli.slurm.errors import Failure, unsupported
from sliceq_cli.slurm.reading.arguments import Options, listed
from sliceq_cli.slurm.reading.sizing import gpus_asked

_TRUE = ("true", "yes")


def default_partition(pools: list[PoolSummary]) -> PoolSummary | None:
    """Where a job goes that asks for no GPU."""
    return min(pools, key=lambda pool: (not pool.runs_jobs, not pool.is_cpu), default=None)


def features_of(pool: PoolSummary) -> dict[str, str]:
    """Each with its placement constraint. The attribute `ib: true` is the feature ib, and so is `fabric: ib`."""
    return {(name if value.lower() in _TRUE else value).lower(): f"{name}={value}" for name, value in pool.attributes}


def _is_named(pool: PoolSummary, word: str) -> bool:
    return word in (pool.name.lower(), *pool.name.lower().split("-"))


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
            if not (found := [features[word] for word in choice if word in features]):
                return None
            constraints.append(found[0] if len(found) == 1 else f"OR({':'.join(found)})")
    return constraints


def is_in_partition(pool: str, partition: str) -> bool:
    """`fleet import` splits a partition of mixed hardware into such as gpu-a100 and gpu-v100."""
    return f"{pool.lower()}-".startswith(f"{partition.lower()}-")


def _named(pools: list[PoolSummary], name: str) -> list[PoolSummary]:
    alike = [pool for pool in pools if pool.name == name] or [p for p in pools if is_in_partition(p.name, name)]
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
    if named or asked:
        return fitting
    return [pool for pool in fitting if pool.is_cpu] or fitting[:1]
