"""The tree of commands, with their arguments, flags, variables and defaults."""

import click

from sliceq_cli.main import cli


def command_line():
    return {"sliceq": describe(cli)}


def describe(command, parent=None):
    context = click.Context(command, parent, **command.context_settings)
    parameters = command.get_params(context)
    arguments = [each for each in parameters if isinstance(each, click.Argument)]
    # An argument's name is never typed.
    surface = {f"argument {number}": _traits(each) for number, each in enumerate(arguments, 1)}
    for option in parameters:
        if isinstance(option, click.Option) and not option.hidden:
            surface |= {flag: _traits(option) for flag in (*option.opts, *option.secondary_opts)}
            long_flag = max(option.opts, key=len)
            surface |= {flag: {"short for": long_flag} for flag in option.opts if not flag.startswith("--")}
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            surface[name] = describe(command.get_command(context, name), context)
    return surface


def _traits(parameter):
    info = parameter.to_info_dict()
    is_flag, kind = info.get("is_flag"), info["type"]
    default = None if callable(info["default"]) or (is_flag and not info["default"]) else info["default"]
    traits = {
        "takes": "nothing" if is_flag else "a value" if abs(info["nargs"]) == 1 else f"{info['nargs']} values",
        "repeatable": info["multiple"] or info["nargs"] == -1 or None,
        "required": info["required"] or None,
        "variables": [info["envvar"]] if isinstance(info["envvar"], str) else info["envvar"] and [*info["envvar"]],
        "default": None if default is None else str(default),
        "one of": list(kind["choices"]) if "choices" in kind else None,
        "at least": kind.get("min"),
        "at most": kind.get("max"),
    }
    return {name: value for name, value in traits.items() if value is not None}
