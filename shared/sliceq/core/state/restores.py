"""The part of the fold for a restore. An export cannot know what came after it, so nothing of that may be repeated."""

from sliceq.core.state.location_state import LocationState, is_unfinished
from sliceq.core.state.notes import paused
from sliceq.model.causes import Cause
from sliceq.model.events import Restored
from sliceq.model.records import Gap


def restored(location: LocationState, fact: Restored) -> None:
    """Any job may have finished since. One that runs goes on while it is paused, but does not start again."""
    location.put_gap(str(location.seq), Gap(fact.after_seq, location.seq))
    jobs = [each for each in location.resources.values() if each.spec.job and is_unfinished(each)]
    for job in jobs:
        if not job.spec.paused:
            location.put_resource(job.name, paused(location, job, Cause.RESTORED))
