"""Google's request messages, whichever version and transport they came by."""

from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from sliceq.model import limits, names
from sliceq.model.errors import quoted
from sliceq.parsing.documents import Document, Invalid
from sliceq.parsing.fields import Whole


def _not_offered(text: str) -> str:
    if text:
        raise Invalid((), "is not supported; leave it out, and pick from the whole list")
    return text


_NotOffered = Annotated[str, AfterValidator(_not_offered), Field(description="Must be empty")]
_RequestId = Annotated[str, Field(description="Makes a retry harmless")]


class Named(Document):
    name: str = ""


class DeleteNode(Named):
    request_id: _RequestId = ""


class Delete(DeleteNode):
    force: bool = Field(False, description="Needed while it holds chips")


class Create(Document):
    parent: str = ""
    queued_resource_id: str = Field("", description="Made up if left out")
    request_id: _RequestId = ""
    queued_resource: Any


class UpdateNode(Document):
    update_mask: str = Field("", description="Some of labels, metadata, tags and description, with commas")
    node: dict[str, Any] = {}


class Paged(Document):
    page_size: Annotated[Whole, Field(ge=0)] = 0
    page_token: str = ""
    filter: _NotOffered = ""
    order_by: _NotOffered = ""


class Listing(Paged):
    parent: str = ""


class NamedListing(Paged, Named):
    """Operations and locations say `name` where the rest say `parent`."""

    return_partial_success: bool = Field(False, description="Ignored: no location is ever out of reach")


class Path(NamedTuple):
    """What a name holds. A part that its form lacks is empty."""

    project: str
    location: str = ""
    id: str = ""


def _path(field: str, text: str, form: str, also: str | None = None) -> Path:
    parts, expected = text.split("/"), form.split("/")
    if len(parts) != len(expected) or parts[::2] != expected[::2]:
        raise Invalid((field,), f"must be {form}, not {quoted(text)}")
    path = Path(*parts[1::2])
    if not names.is_project(parts[1]) and parts[1] != also:
        raise Invalid((field,), f"{quoted(parts[1])} is not a valid id; use {names.PROJECT_RULE}")
    # Ids that sliceq makes, of nodes and operations, may be longer than those that it takes.
    for id_ in (*parts[3:4], *(each[: limits.ID_LENGTH] for each in parts[5:])):
        if not names.is_id(id_) and id_ != also:
            raise Invalid((field,), f"{quoted(id_)} is not a valid id; use {names.ID_RULE}")
    return path


_PARENT = "projects/PROJECT/locations/LOCATION"


def item_path(name: str, collection: str) -> Path:
    return _path("name", name, f"{_PARENT}/{collection}/ID")


def location_path(field: str, text: str) -> Path:
    return _path(field, text, _PARENT)


def listing_path(field: str, text: str) -> Path:
    """The project and the location may be `-`."""
    return _path(field, text, _PARENT, also=names.ANY)


def project_path(name: str) -> Path:
    return _path("name", name, "projects/PROJECT", also=names.ANY)
