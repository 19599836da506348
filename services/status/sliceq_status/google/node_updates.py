"""From Google's UpdateNode to sliceq's command, and a node's template as the updates have left it."""

from sliceq.model.errors import quoted
from sliceq.parsing.documents import Invalid
from sliceq.parsing.request_ids import JsonObject
from sliceq.parsing.spec import METADATA_PREFIX
from sliceq_status.google.node_fields import checked_node
from sliceq_status.google.requests import UpdateNode

_CLEARED: JsonObject = {"labels": {}, "metadata": {}, "tags": [], "description": ""}
"""Each field that can change, and what it becomes if the mask names it and the node lacks it."""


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
