"""Gives tasks records of their own, before something happens to them that does not happen to their neighbours."""

from bisect import bisect_left

from sliceq.core.lifecycle.decision import Decision
from sliceq.model.arrays import indexes_of, part_of, split_task_name
from sliceq.model.events import StateChanged
from sliceq.model.resource import Resource
from sliceq.model.times import to_rfc3339


def keep_only(decision: Decision, record: Resource, count: int = 1) -> Resource:
    """The record, once it stands for at most so many tasks. The rest have the record of the first of them."""
    if record.count <= count:
        return record
    later = part_of(record, count)
    first = StateChanged(
        uid=later.uid,
        to=later.state,
        rest=later.rest,
        split_from=record.name,
        queued_resource=later.queued_resource,
        create_time=to_rfc3339(later.spec.arrival),
        owner=later.owner,
        spec=later.spec,
    )
    with decision.before_the_answer():
        decision.emit(later.name, first)
    return decision.location.resources[record.name]


def set_apart(decision: Decision, name: str) -> None:
    """If that is a task's name, it then has a record of its own."""
    task, tasks = split_task_name(name), decision.location.tasks
    if task and task[0] in tasks and tasks[task[0]].find(task[1]):
        records_between(decision, task[0], task[1], task[1])


def records_between(decision: Decision, array: str, first: int, last: int) -> list[Resource]:
    """Those of the array's tasks, once they share none with a task outside those indexes."""
    tasks = decision.location.tasks[array]
    for edge in (first, last + 1):
        if (record := next(tasks.from_(edge, edge - 1), None)) is not None:
            keep_only(decision, record, bisect_left(indexes_of(record), edge))
    return list(tasks.from_(first, last))
