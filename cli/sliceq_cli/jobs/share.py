"""`sliceq share`."""

from collections.abc import Callable, Mapping

import click

from sliceq import Client, SliceqError
from sliceq.api.shares import PoolSharesView, ShareView
from sliceq.model.errors import quoted, some
from sliceq.model.names import split_name
from sliceq.model.resource import Tier
from sliceq.model.shares import ShareKind
from sliceq.model.times import span
from sliceq_cli.jobs.job_words import chips_words
from sliceq_cli.options import json_flag, note_no_effect, with_client
from sliceq_cli.output import note, print_json, print_table, printable


@click.command()
@click.option("--pool", help="Only this pool.")
@json_flag
@with_client
def share(client: Client, pool: str | None, as_json: bool) -> None:
    """Show what each group, project and owner holds and has had, and who goes next.

    Of siblings, the one with the least USE goes first, in each tier. That is its recent chip-hours, and a little for
    each chip that it holds or that is kept for it, divided by its weight. Chip time that kept nobody waiting is left
    out. Borrowed chips count as spot.
    Chip-hours count work as its largest part of a host, and HELD counts work with no chips so too.
    """
    note_no_effect("owner", "project")
    every = client.shares()
    trees = [tree for tree in every if pool is None or tree.pool.casefold() == pool.casefold()]
    if pool and not trees:
        raise SliceqError(
            f"There is no pool {quoted(pool)}; use one of: {some(sorted({each.pool for each in every}))}."
        )
    if as_json:
        print_json({"pools": [tree.model_dump(mode="json") for tree in trees]})
        return
    if not (trees := [tree for tree in trees if tree.shares]):
        note("The fleet names no project, and nobody has had any chips.")
    for number, tree in enumerate(trees):
        if number:
            click.echo()
        click.echo(_heading(tree))
        _print_tree(tree.shares)


def _heading(tree: PoolSharesView) -> str:
    half_life = tree.usage_half_life_seconds
    memory = f"past use halves every {span(half_life)}" if half_life else "only what is held now counts"
    first = tree.next and split_name(tree.next)
    none = "all that waits is kept back by a limit" if any(each.waiting for each in tree.shares) else "nobody waits"
    why = ", since hosts are kept for it" if tree.next_has_hosts else ""
    queue = f"{first.project}/{first.id} is next{why}" if first else none
    return printable(f"{tree.location}/{tree.pool}: {memory}; {queue}.")


def _by_tier(figures: Mapping[str, float], words: Callable[[float], str]) -> str:
    """Such as `16 + 8 spot`."""
    shown = {tier: text for tier, figure in figures.items() if (text := words(figure)) != words(0)}
    parts = [text + ("" if tier == Tier.ON_DEMAND else f" {tier}") for tier, text in shown.items()]
    return " + ".join(sorted(parts, key=lambda part: " " in part)) or "0"


def _quota(each: ShareView) -> str:
    own = "" if each.quota is None else f"{chips_words(each.charged)}/{each.quota}"
    return ", ".join(filter(None, (own, "" if each.spot_quota is None else f"spot {each.spot_quota}")))


def _print_tree(shares: list[ShareView]) -> None:
    rows = [
        (
            "  " * len(each.above) + (each.name or "(no owner)"),
            each.kind,
            None if each.kind is ShareKind.OWNER else f"{each.weight:g}",
            _quota(each),
            _by_tier(each.held, chips_words),
            _by_tier(each.recent_chip_hours, "{:,.1f}".format),
            _by_tier(each.use, "{:,.1f}".format),
            f"{each.waiting:,}" + (f" ({each.waiting_for_limits:,} for a limit)" if each.waiting_for_limits else ""),
            each.next and f"{split_name(each.next).id} ({each.position:,})",
        )
        for each in shares
    ]
    print_table(
        ["SHARE", "KIND", "WEIGHT", "QUOTA", "HELD", "RECENT CHIP-HOURS", "USE", "WAITING", "NEXT (PLACE)"], rows
    )
