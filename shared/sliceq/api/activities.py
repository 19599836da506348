"""The JSON of explanations and forecasts."""

from pydantic import Field

from sliceq.api.views import OptionalCause, Time, Tolerant, View
from sliceq.model.lifecycle import State
from sliceq.model.status import Status
from sliceq.model.waiting import Diagnostic, WaitReason


class StartView(View):
    expected: Time | None = Field(None, description="By declared limits, and how long work here has really run")
    latest: Time | None = Field(None, description="A promise, barring faults and changes to the fleet")


class _VerdictView(View):
    allocation_state: str = Field(description="ACCEPTED for an AVAILABLE host, and otherwise SKIPPED")
    diagnostic: Tolerant[Diagnostic]
    detail: str | None = Field(None, description="The leaf of the constraint that failed, or the reservation")


class HostActivityView(_VerdictView):
    node_id: str


class GroupView(_VerdictView):
    count: int
    node_ids: list[str]
    host_ranges: str = Field(description="The first 256 of them, for people to read")


class BlockerView(View):
    name: str
    owner: str | None
    state: Tolerant[State]
    chips: int | float
    hosts: str = Field(description="Those that it holds, or that are kept for it, as ranges")
    until: Time | None = Field(description="When it is gone at the latest, if that is known")


class WindowView(View):
    constraint: str
    until: Time | None
    opportunities_left: int | None


class SuggestionView(View):
    kind: str
    text: str
    flags: str = Field(description="For `sliceq create`; empty where something is to be left out")
    update_flags: str = Field("", description="For `sliceq update`, which makes the change in place")


class ActivitiesView(View):
    """Why a request waits. Of one that does not, `message` says what happened to it."""

    name: str
    state: Tolerant[State]
    status: Tolerant[Status] | None = Field(None, description="As in the request itself. Null once that is gone")
    time: Time = Field(description="The moment that is explained")
    reason: Tolerant[WaitReason] | None = None
    cause: OptionalCause = None
    description: str | None = Field(None, description="Why it waits, in the few words that lists have for it")
    position: int | None = Field(None, description="Its place in its pool's queue, from 1")
    queue_length: int | None = None
    message: str
    ending: str | None = Field(
        None,
        description="Of a job that has ended: `message` without its outcome",
        exclude_if=lambda value: value is None,
    )
    estimated_start: StartView = StartView()
    hold: str | None = Field(None, description="The hosts that are kept for it, as ranges")
    blockers: list[BlockerView] = Field([], description="The first ten that have what it needs")
    blocker_count: int = 0
    windows: list[WindowView] = []
    suggestions: list[SuggestionView] = Field([], description="Changed like this, it would start now")
    groups: list[GroupView] | None = Field(None, description="With groupBy", exclude_if=lambda value: value is None)
    hosts: list[HostActivityView] | None = Field(None, description="Without it", exclude_if=lambda value: value is None)


class ReasonGroupView(View):
    reason: Tolerant[WaitReason]
    count: int
    chips: int | float
    names: list[str] = Field(description="The first 1,000, in the queue's order")


class QueueActivitiesView(View):
    waiting: int
    groups: list[ReasonGroupView]
