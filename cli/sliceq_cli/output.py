"""Terminal output. Users' text is never read as markup or as escape codes."""

import json
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import click

if TYPE_CHECKING:  # rich is slow to load, and short commands do without it
    from rich.console import Console

_UNLIMITED_WIDTH = 100_000

_STYLES = {
    "ACTIVE": "green",
    "RUNNING": "green",
    "UP": "green",
    "STARTING": "cyan",
    "QUEUED": "yellow",
    "STOPPING": "magenta",
    "OUT_OF_MEMORY": "red",
    "PROVISIONING": "cyan",
    "ACCEPTED": "yellow",
    "WAITING_FOR_RESOURCES": "yellow",
    "DRAINING": "yellow",
    "MAINTENANCE": "yellow",
    "SUSPENDING": "magenta",
    "FAILED": "red",
    "DOWN": "red",
}


class Styled(NamedTuple):
    """Text that is printable already, with its colour on a terminal."""

    text: str
    colour: str = ""


_EMPTY = Styled("-")


def console(stderr: bool = False) -> "Console":
    """In a pipe, nothing is wrapped or cut."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNLIMITED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Takes the share that is done. It is drawn only on a terminal."""
    from rich.progress import Progress

    terminal = console(stderr=True)
    with Progress(console=terminal, transient=True, disable=not terminal.is_terminal) as bar:
        task = bar.add_task(title, total=1)
        yield lambda share: bar.update(task, completed=share)


def printable(value: object) -> str:
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def note(message: str) -> None:
    click.echo(printable(message), err=True)


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def state_text(state: str) -> Styled:
    return Styled(printable(state), _STYLES.get(state, ""))


def _cell(value: object) -> Styled:
    return value if isinstance(value, Styled) else _EMPTY if value in (None, "") else Styled(printable(value))


def print_table(
    headers: Sequence[str] | None, rows: Iterable[Sequence[object]], if_filled: Container[str] = ()
) -> None:
    """The columns of `if_filled` are left out where no row has anything in them."""
    cells = [[_cell(value) for value in row] for row in rows]
    if headers and if_filled:
        shown = [n for n, name in enumerate(headers) if name not in if_filled or any(r[n] != _EMPTY for r in cells)]
        headers, cells = [headers[n] for n in shown], [[row[n] for n in shown] for row in cells]
    lines = ([list(map(Styled, headers))] if headers else []) + cells
    widths = [max(len(cell.text) for cell in column) for column in zip(*lines, strict=True)]
    is_terminal = sys.stdout.isatty()
    if is_terminal and sum(widths) + 2 * (len(widths) - 1) > _terminal_width():
        _print_folded(headers, cells)
        return

    def padded(cell: Styled, width: int) -> str:
        text = click.style(cell.text, fg=cell.colour) if is_terminal and cell.colour else cell.text
        return text + " " * (width - len(cell.text))

    click.echo("\n".join("  ".join(map(padded, line, widths)).rstrip() for line in lines))


def _terminal_width() -> int:
    import shutil  # it loads every compression library

    return shutil.get_terminal_size().columns


def _print_folded(headers: Sequence[str] | None, cells: list[list[Styled]]) -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=headers is not None, header_style="")
    for header in headers or [""] * len(cells[0]):
        table.add_column(header, overflow="fold")
    for row in cells:
        table.add_row(*(Text(*cell) for cell in row))
    console().print(table)


def print_further_table(
    headers: Sequence[str], rows: Sequence[Sequence[object]], if_filled: Container[str] = ()
) -> None:
    """After an empty line, and only if it has rows."""
    if rows:
        click.echo()
        print_table(headers, rows, if_filled)


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def host_ranges(hosts: Iterable[str]) -> str:
    from sliceq.parsing.host_ranges import compact

    return compact(hosts)
