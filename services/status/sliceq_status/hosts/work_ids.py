"""The name by which an agent, and a job's token, know one attempt."""

from sliceq.model.resource import Resource


def number_in(uid: str) -> str:
    return uid.rpartition("/")[2]


def work_id(resource: Resource) -> str | None:
    """None unless an agent has its attempt. A restore from backup can repeat the numbers, but not the time."""
    progress = resource.progress
    return f"{number_in(resource.uid)}-{progress.order}-{progress.time}" if progress else None
