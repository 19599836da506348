"""Explains from the event log, with no status service."""

from sliceq import ActivitiesView, Client, QueueActivitiesView, SliceqError, State
from sliceq.core.index.location import Location
from sliceq.explain.activities import by_reason, explain, with_forecast
from sliceq.explain.forecast import ForwardRun
from sliceq.explain.reasons import standings
from sliceq.explain.story import what_happened
from sliceq.log.history.replay import replay_until
from sliceq.model.arrays import split_task_name, task_name
from sliceq.model.errors import some
from sliceq.model.events import Event
from sliceq.model.lifecycle import QUEUED
from sliceq.model.names import ids_in, split_name
from sliceq.model.resource import Resource
from sliceq.model.times import Millis, to_datetime, to_rfc3339
from sliceq.runtime.clock import now
from sliceq_cli.operate.log_options import Log


def explain_from_log(
    log: Log, client: Client, name: str | None, at: Millis | None
) -> ActivitiesView | QueueActivitiesView:
    """An id is looked for in every project and location that the client does not name."""
    last_seen: dict[str, Resource] = {}

    def is_in_scope(subject: str) -> bool:
        ids = ids_in(subject)
        return client.project in (None, ids.get("projects")) and client.location in (None, ids.get("locations"))

    def observe(event: Event, location: Location) -> None:
        subject = event.subject
        if (task := split_task_name(name or "")) and (own := split_task_name(subject)):
            subject = task_name(own[0], task[1])  # the event may stand for that task too
        if subject == name or (subject.endswith(f"/{name}") and is_in_scope(subject)):
            resource = location.find(subject)
            if resource and resource.state is not State.DELETING:
                last_seen[subject] = resource

    replay = replay_until(log.read, at, observe)
    end = max((location.time for location in replay.locations.values()), default=0)
    moment = at if at is not None else end if log.file else now()
    if name is None:
        return by_reason(
            (location.resources[each], standing.reason)
            for location in replay.locations.values()
            for each, standing in standings(location, moment).items()
            if is_in_scope(each)
        )
    if len(last_seen) != 1:
        found = f"could be {some(list(last_seen))}; name one" if last_seen else f"was not found by {to_rfc3339(moment)}"
        raise SliceqError(f"{name} {found}.")
    (resource,) = last_seen.values()
    return _explain(replay.locations[split_name(resource.name).location], resource, moment)


def _explain(location: Location, resource: Resource, moment: Millis) -> ActivitiesView:
    if location.find(resource.name) is None:
        story = "it was deleted while it waited" if resource.state in QUEUED else what_happened(resource, moment)
        message = f"{story}; its record is gone"
        return ActivitiesView(
            name=resource.name, state=State.DELETING, time=to_datetime(moment), message=message, groups=[]
        )
    view = explain(location, resource.name, moment)
    return with_forecast(view, ForwardRun(location, moment).run()) if view.state in QUEUED else view
