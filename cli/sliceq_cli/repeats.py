"""Flags that take one value and were given several, of which click would silently keep the last."""

import copy

import click

from sliceq_cli.output import note


def check_repeats(command: click.Command, arguments: list[str]) -> None:
    """Scripts override a flag by repeating it, so that only gets a note. Two types look like a request for both."""
    while isinstance(command, click.Group) and arguments and arguments[0] in command.commands:
        command, arguments = command.commands[arguments[0]], arguments[1:]
    for flag in _repeated(command, arguments):
        if flag == "--type":
            problem = "--type (-t) is given more than once, but a request has one type"
            cure = "Use --or for another that would do, --nodes for several slices, and --for for a time limit"
            raise click.UsageError(f"{problem}. {cure}.")
        note(f"Note: {flag} is given more than once; the last one counts.")


def _repeated(command: click.Command, arguments: list[str]) -> list[str]:
    """Parses once more, with every such flag made repeatable."""
    params = list(map(copy.copy, command.params))
    single = [each for each in params if isinstance(each, click.Option) and not (each.multiple or each.is_flag)]
    for option in single:
        option.multiple = True
    probe = click.Command(command.name, params=params)
    context = click.Context(probe, resilient_parsing=True, **command.context_settings)
    values, _, _ = probe.make_parser(context).parse_args(list(arguments))
    return [option.opts[0] for option in single if len(set(values.get(option.name or "", ()))) > 1]
