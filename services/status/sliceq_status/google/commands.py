"""From Google's create and UpdateNode to sliceq's commands, with the checks that only Google's routes make."""

import uuid

from sliceq.model import limits
from sliceq.model.accelerators import GENERATIONS
from sliceq.model.errors import quoted
from sliceq.parsing.documents import FieldPath, Invalid, validate
from sliceq.parsing.queued_resource import AcceleratorConfig, QueuedResourceDocument
from sliceq.parsing.request_ids import JsonObject
from sliceq.parsing.spec import METADATA_PREFIX
from sliceq_status.google.node_fields import checked_node
from sliceq_status.google.requests import Create, UpdateNode

_CLEARED: JsonObject = {"labels": {}, "metadata": {}, "tags": [], "description": ""}
"""Each field that can change, and what it becomes if the mask names it and the node lacks it."""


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


def masked_fields(request: UpdateNode) -> JsonObject:
    """Callers send back the whole node, and only what the mask names counts."""
    fields = [path.strip() for path in request.update_mask.split(",")]
    cure = f"name some of: {', '.join(_CLEARED)}"
    if not request.update_mask:
        raise Invalid(("updateMask",), f"is required; {cure}")
    for field in fields:
        if field not in _CLEARED:
            raise Invalid(("updateMask",), f"{quoted(field)} cannot be changed; {cure}")
    given = checked_node({field: request.node.get(field) for field in fields}, ("node",))
    return {field: given.get(field, _CLEARED[field]) for field in fields}


def without_unchanged_scheduling(fields: JsonObject, template: JsonObject) -> JsonObject:
    """A caller who adds one key to the metadata sends the `sliceq-` keys back with it."""
    if "metadata" not in fields:
        return fields
    fixed = _scheduling_keys(template)
    return {**fields, "metadata": {key: text for key, text in fields["metadata"].items() if fixed.get(key) != text}}


def updated_template(template: JsonObject, updates: JsonObject) -> JsonObject:
    if "metadata" in updates:
        updates = {**updates, "metadata": updates["metadata"] | _scheduling_keys(template)}
    return {key: value for key, value in (template | updates).items() if value or key not in updates}


def _scheduling_keys(template: JsonObject) -> dict[str, str]:
    return {key: text for key, text in template.get("metadata", {}).items() if key.startswith(METADATA_PREFIX)}
