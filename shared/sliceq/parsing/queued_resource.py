"""The `queuedResource` of a create, as Google's clients send it."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StrictBool, model_validator

from sliceq.model import limits
from sliceq.model.accelerators import GENERATIONS, Topology, parse_topology, parse_type
from sliceq.model.errors import quoted
from sliceq.model.notify import Notify, Occasion
from sliceq.model.sizes import Chips, Resources
from sliceq.model.times import Millis, from_seconds
from sliceq.parsing.constraint import parse_constraint
from sliceq.parsing.documents import Document, Flaw, Invalid
from sliceq.parsing.fields import Cores, Duration, HostLists, Id, Memory, PositiveDuration, Timestamp, Whole
from sliceq.parsing.jobs import ArrayDocument, DependencyDocument, JobDocument
from sliceq.parsing.written_types import usual_spelling

# AcceleratorConfig.Type: Python's client sends the number, gcloud the name.
_TPU_FAMILIES: dict[str | int, str] = {
    key: family for family, each in GENERATIONS.items() for key in (each.enum_name, each.enum_number)
}
_TAG = re.compile(rf"[A-Za-z0-9_.+-]{{1,{limits.ID_LENGTH}}}")

ProvisioningModel = Literal["PROVISIONING_MODEL_UNSPECIFIED", "STANDARD", "SPOT", "RESERVATION_BOUND", "FLEX_START"]

# Protobuf cannot tell empty text from none, and some of its printers write every field.
_EmptyIsAbsent = BeforeValidator(lambda value: None if value == "" else value)


def _check_type(text: str) -> str:
    if parse_type(usual_spelling(text)) is None:
        raise Invalid((), f"{quoted(text)} is not a type; write the pool and a size, such as h100-16 or v4-8")
    return usual_spelling(text)


TypeName = Annotated[str, AfterValidator(_check_type)]


def _check_tag(tag: str) -> str:
    if not _TAG.fullmatch(tag):
        raise Invalid((), f"{quoted(tag)} is not a tag; use 1 to {limits.ID_LENGTH} letters, digits and _.+-")
    return tag


def _check_constraint(text: str) -> str:
    if text:
        parse_constraint(text)
    return text


def _check_stop_timeout(timeout: Millis) -> Millis:
    if timeout > from_seconds(limits.STOP_TIMEOUT_SECONDS):
        raise Invalid((), f"is past the limit of {limits.STOP_TIMEOUT_SECONDS}s", Flaw.TOO_LARGE)
    return timeout


def _check_storable(value: Any, levels_left: int) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise Invalid((), "holds a number too large for JSON; send it as text")
    if isinstance(value, dict | list):
        if levels_left == 0:
            raise Invalid((), f"is nested past the limit of {limits.NODE_DEPTH} levels", Flaw.TOO_LARGE)
        for child in value.values() if isinstance(value, dict) else value:
            _check_storable(child, levels_left - 1)


class _Echoed(Document):
    """Keys that sliceq does not read are stored and echoed."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="after")
    def _extras_are_storable(self) -> Self:
        if self.model_extra:
            _check_storable(self.model_extra, limits.NODE_DEPTH)
        return self


class AcceleratorConfig(_Echoed):
    type: Any = Field(description="V2, V3, V4, V5LITE_POD, V5P or V6E, or its number")
    topology: str

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if not isinstance(self.type, str | int) or self.type not in _TPU_FAMILIES:
            known = ", ".join(key for key in _TPU_FAMILIES if isinstance(key, str))
            raise Invalid(("type",), f"{quoted(self.type)} is unknown; use one of: {known}")
        if not self.shape:
            raise Invalid(("topology",), f"{quoted(self.topology)} is not a topology, such as 2x4 or 2x2x4")
        return self

    @property
    def family(self) -> str:
        return _TPU_FAMILIES[self.type]

    @property
    def shape(self) -> Topology:
        return parse_topology(self.topology) or ()


class SchedulingConfig(_Echoed):
    preemptible: StrictBool | None = None
    reserved: StrictBool | None = None
    spot: StrictBool | None = None
    provisioning_model: ProvisioningModel | None = None
    reservation_name: str | None = None


class NodeTemplate(_Echoed):
    accelerator_type: Annotated[TypeName | None, _EmptyIsAbsent] = None
    accelerator_config: AcceleratorConfig | None = None
    runtime_version: str | None = None
    scheduling_config: SchedulingConfig | None = None
    labels: dict[str, str] | None = None
    metadata: dict[str, str] | None = None

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        sizes = self._sizes()
        if not sizes:
            raise Invalid(("acceleratorType",), 'is required; add one such as "h100-8"', Flaw.MISSING_FIELD)
        if len(sizes) > 1:
            raise Invalid((), "acceleratorType and acceleratorConfig disagree; keep one")
        return self

    def _sizes(self) -> set[tuple[str, Chips]]:
        sizes = set()
        if self.accelerator_type and (size := parse_type(self.accelerator_type)):
            sizes.add(size)
        if config := self.accelerator_config:
            sizes.add((config.family, math.prod(config.shape)))
        return sizes

    def family_and_chips(self) -> tuple[str, Chips]:
        return self._sizes().pop()


class MultiNodeParams(Document):
    node_count: Annotated[Whole, Field(ge=1, le=limits.NODES_PER_REQUEST)]
    node_id_prefix: Annotated[Id | None, _EmptyIsAbsent] = None
    workload_type: (
        Literal["WORKLOAD_TYPE_UNSPECIFIED", "THROUGHPUT_OPTIMIZED", "AVAILABILITY_OPTIMIZED", 0, 1, 2] | None
    ) = None


class ResourcesDocument(Document):
    """For each host of a node. What is left out is the chips' share of the host, or the queue's default."""

    cores: Cores | None = None
    memory: Memory | None = None

    def to_resources(self) -> Resources | None:
        return Resources(self.cores, self.memory) if self.cores is not None or self.memory else None


class NodeSpec(Document):
    parent: Annotated[str, Field(max_length=512)] | None = None
    node_id: Annotated[Id | None, _EmptyIsAbsent] = None
    multi_node_params: MultiNodeParams | None = None
    multislice_params: MultiNodeParams | None = None
    node: NodeTemplate
    resources: ResourcesDocument | None = Field(None, description="In place of the request's, for these nodes")

    @model_validator(mode="after")
    def _has_one_way_of_naming(self) -> Self:
        self.at_most_one_of("node_id", "multi_node_params", "multislice_params")
        return self

    @property
    def several(self) -> MultiNodeParams | None:
        return self.multi_node_params or self.multislice_params


def _wrap_bare_object(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


class Tpu(Document):
    node_spec: Annotated[
        list[NodeSpec],
        Field(min_length=1, max_length=limits.NODES_PER_REQUEST),
        BeforeValidator(_wrap_bare_object, json_schema_input_type=list[NodeSpec] | NodeSpec),
    ]


class Present(Document):
    """An empty object: its presence is the signal."""


class Guaranteed(Document):
    min_duration: Duration | None = None
    reserved: StrictBool | None = None


class Interval(Document):
    start_time: Timestamp | None = None
    end_time: Timestamp | None = None

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.start_time is not None and self.end_time is not None and self.end_time < self.start_time:
            raise Invalid(("endTime",), "is before the earliest start; swap them")
        return self


class QueueingPolicy(Document):
    """When provisioning may start. Give one key; `validInterval` has both ends."""

    valid_until_duration: Duration | None = None
    valid_until_time: Timestamp | None = None
    valid_after_duration: Duration | None = None
    valid_after_time: Timestamp | None = None
    valid_interval: Interval | None = None

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        self.at_most_one_of(*type(self).model_fields)
        return self


class RunDuration(Document):
    max_run_duration: PositiveDuration | None = None
    termination_time: Timestamp | None = None

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        self.at_most_one_of("max_run_duration", "termination_time")
        return self


class AlternativeDocument(Document):
    accelerator_type: TypeName | None = Field(None, description="For each of its nodes")
    pool: Id | None = Field(None, description="Or only another pool, with its nodes as large as they are")
    queue: Id | None = None
    after: Duration | None = Field(None, description="From so long after its arrival on")

    @model_validator(mode="after")
    def _differs_in_something(self) -> Self:
        self.at_most_one_of("accelerator_type", "pool")
        if not self.given("accelerator_type", "pool", "queue"):
            raise Invalid(("acceleratorType",), "is required; add it, or a pool or a queue", Flaw.MISSING_FIELD)
        return self


class NotifyDocument(Document):
    on: Annotated[list[Occasion], Field(min_length=1, max_length=len(Occasion))]
    targets: Annotated[list[Id], Field(max_length=limits.NOTIFY_TARGETS)] = Field(
        [], description="Of the operator's, by name. Left out, the default ones"
    )

    def to_notify(self) -> Notify:
        return Notify(tuple(sorted(set(self.on))), tuple(sorted(set(self.targets))))


class Scheduling(Document):
    """sliceq's own addition to Google's message."""

    priority: Annotated[Whole, Field(ge=-(2**31), lt=2**31)] | None = None
    requeue: StrictBool | None = None
    heartbeat_timeout: PositiveDuration | None = None
    stop_timeout: Annotated[PositiveDuration, AfterValidator(_check_stop_timeout)] | None = Field(
        None, description="How long its chips wait for a release with `stoppedAttempt`, once it ends"
    )
    tags: (
        Annotated[list[Annotated[str, AfterValidator(_check_tag)]], Field(max_length=limits.TAGS_PER_REQUEST)] | None
    ) = None
    placement: Annotated[str, AfterValidator(_check_constraint)] | None = None
    after: Annotated[list[DependencyDocument], Field(max_length=limits.DEPENDENCIES)] | None = Field(
        None, description="It waits until all of these are met"
    )
    singleton: StrictBool | None = Field(
        None, description="It waits for the end of its owner's earlier requests with the same `job.slurm.name`"
    )
    notify: NotifyDocument | None = Field(None, description="What its owner is told of, and where")
    borrow: StrictBool | None = Field(None, description="Over quota it may start as spot work would")
    resumable: StrictBool | None = Field(
        None, description="It saves itself during a notice, and takes turns. Implies `requeue`"
    )
    paused: StrictBool | None = Field(None, description="It waits until an `update` resumes it")
    alternatives: Annotated[list[AlternativeDocument], Field(max_length=limits.ALTERNATIVES)] | None = Field(
        None, description="Other types or queues that would do, in order of preference"
    )
    queue: Id | None = Field(None, description="Left out, the location's default")
    qos: Id | None = None
    hosts: HostLists | None = Field(None, description="It gets only hosts of this list")
    exclude: HostLists | None = Field(None, description="It gets no host of this list")

    @model_validator(mode="after")
    def _resumes_by_queueing_again(self) -> Self:
        if self.resumable and self.requeue is False:
            raise Invalid(("requeue",), "cannot be false for a resumable request; leave it out")
        return self


class QueuedResourceDocument(Document):
    tpu: Tpu
    spot: Present | None = None
    best_effort: Present | None = None
    guaranteed: Guaranteed | None = None
    reservation_name: Annotated[str, Field(max_length=512)] | None = None
    provisioning_model: ProvisioningModel | None = None
    queueing_policy: QueueingPolicy | None = None
    run_duration: RunDuration | None = None
    resources: ResourcesDocument | None = None
    scheduling: Scheduling | None = None
    job: JobDocument | None = None
    array: ArrayDocument | None = None
    name: Any = Field(None, exclude=True, description="Output only; ignored")
    create_time: Any = Field(None, exclude=True, description="Output only; ignored")
    state: Any = Field(None, exclude=True, description="Output only; ignored")
