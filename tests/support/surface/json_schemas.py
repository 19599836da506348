"""JSON Schemas as surfaces. References are written out in place, since their names bind nobody."""

import json

_UPPER_BOUNDS = ("maximum", "le", "maxLength", "maxItems", "maxProperties")
_LOWER_BOUNDS = ("minimum", "ge", "minLength", "minItems", "minProperties")


def published_schemas(checkout):
    documents = {path.name: json.loads(path.read_text()) for path in sorted(checkout.glob("docs/schemas/*.json"))}
    return {name: as_input(document, document) for name, document in documents.items()}


def as_input(schema, document):
    """What a caller may send."""
    forms = list(_forms(schema, document))
    values = [form for form in forms if form.get("type") != "null"]
    traits = {
        "accepts": _types(forms),
        "one of": _listed_values(values),
        "at most": _loosest(max, values, _UPPER_BOUNDS),
        "at least": _loosest(min, values, _LOWER_BOUNDS),
        "pattern": _loosest(" or ".join, values, ["pattern"]),
        "default": None if schema.get("default") is None else json.dumps(schema["default"]),
        "other keys": any(form.get("additionalProperties") is True for form in values) or None,
    }
    surface = _present(traits)
    for name, part, required in _parts(forms):
        surface[name] = as_input(part, document) | ({"required": True} if required else {})
    return surface


def as_output(schema, document):
    """What a caller may get. A released client refuses a value that its release did not list."""
    forms = list(_forms(schema, document))
    values = [form for form in forms if form.get("type") != "null"]
    surface = _present({"gives": _types(forms), "closed": _listed_values(values)})
    for name, part, required in _parts(forms):
        surface[name] = as_output(part, document) | ({"always": True} if required else {})
    return surface


def _forms(schema, document):
    if "$ref" in schema:
        target = document
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        yield from _forms(target, document)
    elif choices := schema.get("anyOf") or schema.get("oneOf"):
        for choice in choices:
            yield from _forms(choice, document)
    else:
        yield schema


def _parts(forms):
    """The name and schema of each field, and whether every form that is an object has it."""
    objects = [form for form in forms if "properties" in form]
    found = {}
    for form in forms:
        for name, part in form.get("properties", {}).items():
            found.setdefault(f".{name}", []).append(part)
        for part in (*form.get("patternProperties", {}).values(), form.get("additionalProperties")):
            if isinstance(part, dict):
                found.setdefault("each value", []).append(part)
        if "items" in form:
            found.setdefault("each item", []).append(form["items"])
    for name, parts in found.items():
        required = name.startswith(".") and all(name[1:] in form.get("required", ()) for form in objects)
        yield name, parts[0] if len(parts) == 1 else {"anyOf": parts}, required


def _types(forms):
    return sorted({form["type"] for form in forms}) if all("type" in form for form in forms) else None


def _listed_values(forms):
    if forms and all("enum" in form or "const" in form for form in forms):
        return list(dict.fromkeys(value for form in forms for value in form.get("enum") or [form["const"]]))
    return None


def _loosest(choose, forms, keywords):
    limits = [form[keyword] for form in forms for keyword in keywords if keyword in form]
    return choose(limits) if limits else None


def _present(traits):
    return {name: value for name, value in traits.items() if value is not None}
