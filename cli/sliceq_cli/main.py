"""The command line. Commands import what is heavy (Kafka, Faust, YAML) only when they run."""

import sys
from typing import Any

import click

from sliceq import SliceqError, TimedOut
from sliceq_cli import fleet, hosts, requests, serve, tokens
from sliceq_cli.on_call.audit import audit
from sliceq_cli.on_call.dead_letters import dead_letters
from sliceq_cli.on_call.doctor import doctor
from sliceq_cli.on_call.replay.command import replay
from sliceq_cli.on_call.upgrade import upgrade
from sliceq_cli.output import printable
from sliceq_cli.repeats import check_repeats
from sliceq_cli.run.command import run
from sliceq_cli.simulate.command import simulate
from sliceq_cli.stack.commands import demo, up
from sliceq_cli.why.command import why

_FAILED, _TIMED_OUT, _INTERRUPTED = 1, 3, 130


class _Sliceq(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SliceqError as error:
            click.echo(f"Error: {printable(error)}", err=True)
            sys.exit(_TIMED_OUT if isinstance(error, TimedOut) else _FAILED)
        except KeyboardInterrupt:
            sys.exit(_INTERRUPTED)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing:
            check_repeats(self, args)
        return super().resolve_command(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_Sliceq,
    commands=[
        demo,
        up,
        *requests.COMMANDS,
        why,
        run,
        fleet.fleet,
        hosts.host,
        tokens.token,
        doctor,
        upgrade,
        replay,
        audit,
        dead_letters,
        simulate,
        serve.serve,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(package_name="sliceq")
def cli() -> None:
    """A queue for scarce accelerators: each request waits its turn, and gets all or nothing.

    Exit status: 0 done, 1 refused or failed, 2 wrong usage, 3 timed out.
    """


def main() -> None:
    cli(prog_name="sliceq")
