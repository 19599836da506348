"""What `sliceq` and `sliceq.placement` export, and all that a caller reaches from there."""

import enum
import inspect
import types
import typing

import pydantic

import sliceq
import sliceq.placement

_CLOSED_SETS = (sliceq.State, sliceq.Tier, sliceq.Reason, sliceq.WaitReason, sliceq.HostState)
_PROTOCOLS = ("__init__", "__enter__", "__exit__")


def python_api():
    surface = {
        module.__name__: {name: describe(getattr(module, name)) for name in module.__all__}
        for module in (sliceq, sliceq.placement)
    }
    # These attributes exist only on instances.
    with sliceq.Client() as client:
        for each in (client, sliceq.Refused(sliceq.Code.NOT_FOUND, "")):
            surface["sliceq"][type(each).__name__]["attributes"] = sorted(filter(_is_public, vars(each)))
    return surface


def describe(thing):
    if inspect.isfunction(thing):
        return _parameters(thing)
    if not inspect.isclass(thing):
        return {}
    if issubclass(thing, enum.Enum):
        members = [f"{each.name}={each.value}" if each.name != each.value else each.name for each in thing]
        return {"closed" if thing in _CLOSED_SETS else "members": members, "bases": _public_bases(thing)}
    if issubclass(thing, pydantic.BaseModel):
        return _view(thing)
    return {"bases": _public_bases(thing), **_methods(thing)}


def _is_public(name):
    return not name.startswith("_")


def _public_bases(kind):
    """Those that `except` and `isinstance` can name."""
    bases = (base for base in kind.__mro__[1:-1] if base.__module__ == "builtins" or base.__name__ in sliceq.__all__)
    return [base.__name__ for base in bases]


def _methods(kind):
    """Its own and inherited ones, but not those that come from a library."""
    package = kind.__module__.partition(".")[0]
    return {
        name: {"property": True} if isinstance(member, property) else _parameters(member)
        for owner in reversed(kind.__mro__)
        if owner.__module__.partition(".")[0] == package
        for name, member in vars(owner).items()
        if (_is_public(name) or name in _PROTOCOLS) and (inspect.isfunction(member) or isinstance(member, property))
    }


def _parameters(function):
    described = {}
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for index, each in enumerate(parameters):
        if each.kind is each.VAR_POSITIONAL:
            described["*"] = {"index": index}
        elif each.kind is each.VAR_KEYWORD:
            is_text = isinstance(each.annotation, str)
            described |= _unpacked_keywords(eval(each.annotation, function.__globals__) if is_text else each.annotation)
        else:
            traits = described[each.name] = {} if each.kind is each.KEYWORD_ONLY else {"index": index}
            traits |= {} if each.kind is each.POSITIONAL_ONLY else {"keyword": True}
            traits |= {"required": True} if each.default is each.empty else {"default": _literal(each.default)}
    return described


def _unpacked_keywords(annotation):
    if typing.get_origin(annotation) is not typing.Unpack:
        return {"**": {}}
    (options,) = typing.get_args(annotation)
    return {
        name: {"keyword": True} | ({"required": True} if name in options.__required_keys__ else {})
        for name in options.__annotations__
    }


def _literal(value):
    return repr(value.value if isinstance(value, enum.Enum) else value)


def _view(model):
    """Nested views are written out in place: their classes are not exported, so may be renamed."""
    return {name: _field(field.annotation) for name, field in model.model_fields.items()} | _methods(model)


def _field(annotation):
    traits = {"gives": []}

    def visit(kind, within=""):
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin in (typing.Union, types.UnionType, typing.Annotated):
            for each in arguments[:1] if origin is typing.Annotated else arguments:
                visit(each, within)
        elif origin is list:
            visit(arguments[0], f"{within}list of ")
        elif origin is None and issubclass(kind, pydantic.BaseModel):
            traits["gives"].append(f"{within}view")
            traits.update(_view(kind))
        elif origin is None and issubclass(kind, enum.Enum):
            traits["gives"].append(f"{within}enum")
            traits["closed"] = [each.value for each in kind]
        else:
            traits["gives"].append(within + (origin or kind).__name__.removesuffix("Type"))

    visit(annotation)
    return traits
