"""JSON Schemas of what users write, generated from the models."""

from typing import Any

from pydantic import BaseModel

from sliceq.parsing.fleet import FleetDocument
from sliceq.parsing.verbs import AdminDocument, RequestDocument

MODELS: dict[str, type[BaseModel]] = {"request": RequestDocument, "admin": AdminDocument, "fleet": FleetDocument}


def json_schema(name: str) -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **MODELS[name].model_json_schema()}
