"""From Google's create request to sliceq's command, with the checks that only Google's routes make."""

import uuid

from sliceq.model import limits
from sliceq.model.accelerators import GENERATIONS
from sliceq.model.errors import quoted
from sliceq.parsing.documents import FieldPath, Invalid, validate
from sliceq.parsing.queued_resource import AcceleratorConfig, QueuedResourceDocument
from sliceq.parsing.request_ids import JsonObject
from sliceq_status.google.node_fields import checked_node
from sliceq_status.google.requests import Create


def create_body(request: Create, request_id: str) -> JsonObject:
    """In one spelling, so that a retry by another client is the same command."""
    document = validate(QueuedResourceDocument, request.queued_resource, ("queuedResource",))
    if document.array:
        raise Invalid(("queuedResource", "array"), "makes many requests, and this call gives one; use `sliceq submit`")
    body = document.model_dump(mode="json", by_alias=True, exclude_none=True)
    for index, spec in enumerate(body["tpu"]["nodeSpec"]):
        at = ("queuedResource", "tpu", "nodeSpec", index, "node")
        spec["node"] = checked_node(spec["node"], at)
        if len(spec["node"].get("description", "")) > limits.DESCRIPTION_LENGTH:
            raise Invalid((*at, "description"), f"is past the limit of {limits.DESCRIPTION_LENGTH} characters")
        if config := document.tpu.node_spec[index].node.accelerator_config:
            _check_topology(config, (*at, "acceleratorConfig", "topology"))
    # A retry must make up the same id.
    id_ = request.queued_resource_id or f"qr-{uuid.uuid5(uuid.NAMESPACE_OID, request_id).hex[:12]}"
    return {"parent": request.parent, "queuedResourceId": id_, "queuedResource": body}


def _check_topology(config: AcceleratorConfig, at: FieldPath) -> None:
    generation = GENERATIONS[config.family]
    if not generation.has_shape(config.shape):
        problem = f"{quoted(config.topology)} is not a shape of {generation.enum_name}"
        raise Invalid(at, f"{problem}; use {generation.shapes_in_words()}")
