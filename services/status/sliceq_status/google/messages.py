"""Google's published message types. They are slow to import, so that waits for the first call that needs them."""

import importlib
from enum import StrEnum
from functools import cache

from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.message import Message

from sliceq.parsing.request_ids import JsonObject

EMPTY = "google.protobuf.Empty"
OPERATION = "google.longrunning.Operation"


class Version(StrEnum):
    """Their field numbers differ, so everything is converted by name, through JSON."""

    V2 = "v2"
    ALPHA = "v2alpha1"

    @property
    def package(self) -> str:
        return f"google.cloud.tpu.{self}"


@cache
def load_types() -> descriptor_pool.DescriptorPool:
    for module in ("tpu_v2", "tpu_v2alpha1", "location.locations_pb2"):
        importlib.import_module(f"google.cloud.{module}")
    for module in ("status_pb2", "error_details_pb2"):
        importlib.import_module(f"google.rpc.{module}")
    return descriptor_pool.Default()


@cache
def message_class(full_name: str) -> type[Message]:
    return message_factory.GetMessageClass(load_types().FindMessageTypeByName(full_name))


def to_message(full_name: str, value: JsonObject) -> Message:
    """Fields that the type lacks are left out."""
    return json_format.ParseDict(value, message_class(full_name)(), ignore_unknown_fields=True)


def packed(full_name: str, value: JsonObject) -> JsonObject:
    """An `Any`, with published fields only: Python's REST client parses operations strictly."""
    return {"@type": f"type.googleapis.com/{full_name}", **json_format.MessageToDict(to_message(full_name, value))}
