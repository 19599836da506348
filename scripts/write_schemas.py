"""Writes docs/schemas/ from the input models."""

import json
from pathlib import Path

from sliceq.parsing.schemas import MODELS, json_schema

for name in MODELS:
    path = Path(__file__).parents[1] / "docs" / "schemas" / f"{name}.schema.json"
    path.write_text(json.dumps(json_schema(name), indent=2) + "\n")
