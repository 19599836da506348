"""What an attempt's keepers need to shut out earlier attempts, and to be shut out in turn. Nothing here has I/O."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import PurePosixPath

from sliceq.core.state.timing import is_timed_by_keeper
from sliceq.hosts.job_key import JobKey
from sliceq.hosts.messages import Fence
from sliceq.model.agents import Agent
from sliceq.model.causes import Cause
from sliceq.model.jobs import SubmittedJob
from sliceq.model.lifecycle import State
from sliceq.model.resource import Resource

_KEPT = 4096
"""Every call of an agent asks about all of its work."""


def fence_of(
    resource: Resource, job: SubmittedJob | None, key: JobKey | None, agent_of: Callable[[str], Agent | None]
) -> Fence | None:
    """Every host of the attempt gets it, since `srun` runs tasks on those that do not run the job itself."""
    if resource.progress is None or not is_timed_by_keeper(resource):
        return None
    has_one_host = all(each.host == resource.placement[0].host for each in resource.placement)
    # At a reset, an agent itself ends the old work before it starts the new.
    is_clear = not resource.abandoned or (has_one_host and resource.is_resetting) or _is_back(resource, agent_of)
    earlier = () if is_clear else [order for order in resource.abandoned if order != resource.progress.order]
    return Fence(
        secret=_secret(key, resource.name, resource.uid, resource.progress.order),
        earlier=tuple(_secret(key, resource.name, resource.uid, order) for order in earlier),
        folders=_folders(job.workdir, job.output, job.error) if job else (),
        has_one_host=has_one_host,
    )


def _is_back(resource: Resource, agent_of: Callable[[str], Agent | None]) -> bool:
    """Its last attempt's one host fell silent, and is no longer so. That takes its agent's word that it is clear."""
    end = next((step for step in reversed(resource.history) if step.state is State.WAITING_FOR_RESOURCES), None)
    last = next((each.hosts for each in resource.ran_on if each.attempt == resource.attempt - 1), ())
    if not (end and end.cause == Cause.AGENT_SILENT and len(resource.abandoned) == len(last) == 1):
        return False
    agent = agent_of(last[0])
    return agent is not None and not agent.silent


@lru_cache(_KEPT)
def _secret(key: JobKey | None, *facts: str | int) -> str:
    """A system with no key has no users to tell apart."""
    return (key.sign("a fence", facts) if key else hashlib.sha256(repr(facts).encode()).hexdigest())[:32]


@lru_cache(_KEPT)
def _folders(workdir: str | None, *paths: str | None) -> tuple[str, ...]:
    """A file's folder counts up to its first pattern, since the rest may differ between attempts."""
    own = PurePosixPath(workdir or ".")
    others = [(own / f"{path.partition('%')[0]}_").parent for path in paths if path]
    return tuple(map(str, dict.fromkeys([own, *(each for each in others if not each.is_relative_to("/dev"))])))
