"""python -m tests.chaos faults|mutations|divergence|failover|lost-commit. docs/guarantees.md says what each shows."""

import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path
from shutil import rmtree

import click

from tests.chaos import namespace
from tests.chaos.divergence import discard_its_copy, diverge_and_cure, rebuild_state
from tests.chaos.failover import failover_seconds
from tests.chaos.faults import LANES
from tests.chaos.lost_commit import keeps_a_commit
from tests.chaos.mutations import MUTATIONS
from tests.chaos.run import run
from tests.conformance.released.install import LAST_RELEASE, install

log = partial(print, flush=True)
seed_option = click.option("--seed", default=1)


def scratch():
    return Path(tempfile.mkdtemp(prefix="sliceq-chaos-"))


def report(outcome):
    for name, value in outcome.figures.items():
        log(f"{name}: {value}")
    log(f"violations: {len(outcome.violations)}", *outcome.violations[:20], sep="\n  ")


@click.group()
def chaos():
    pass


@chaos.command()
@seed_option
@click.option("--count", default=200)
@click.option("--lanes", type=click.Choice(list(LANES)), default="everything", help="Inject only faults of this kind.")
@click.option("--upgrade/--no-upgrade", default=True, help="Begin on the last release, or else on today's code.")
@click.option("--keep", is_flag=True, help="Keep the logs even if there is no violation.")
def faults(seed, count, lanes, upgrade, keep):
    """Exits 1 on a violation, and then keeps the logs."""
    namespace.enter()
    release = install(LAST_RELEASE) if upgrade else None
    folder = scratch()
    log(f"Logs are in {folder}")
    report(outcome := run(folder, seed, LANES[lanes], count, release, log=log))
    if outcome.violations:
        sys.exit(1)
    if not keep:
        rmtree(folder)


@chaos.command()
@seed_option
@click.argument("names", nargs=-1, type=click.Choice(list(MUTATIONS)))
def mutations(seed, names):
    """Exits 1 unless the checker finds a violation with each safeguard taken out, or with each that is named."""
    namespace.enter()
    for name in names or MUTATIONS:
        log(f"With {name}:")
        _, lanes, count, words = MUTATIONS[name]
        report(outcome := run(folder := scratch(), seed, LANES[lanes], count, mutation=name, log=log))
        rmtree(folder)
        if not any(each.startswith(words) and not each.startswith("no progress") for each in outcome.violations):
            sys.exit(1)


@chaos.command()
def divergence():
    """Fails unless the services refuse a diverged replica of `state`, and go on after each cure."""
    for cure in (rebuild_state, discard_its_copy):
        diverge_and_cure(folder := scratch(), cure)
        rmtree(folder)
        log(f"refused, then cured by {cure.__name__}")


@chaos.command()
@click.option("--records", default=100_000)
@click.option("--kills", default=10)
def failover(records, kills):
    times = failover_seconds(folder := scratch(), records, kills, log)
    rmtree(folder)
    log(f"shortest {min(times):.1f}s, median {statistics.median(times):.1f}s, longest {max(times):.1f}s")


@chaos.command()
@click.argument("versions", nargs=-1, required=True)
def lost_commit(versions):
    """Says of each version of Kafka whether it finishes a commit on a partition that had no leader just then."""
    for version in versions:
        is_sound = keeps_a_commit(folder := scratch(), version)
        rmtree(folder)
        log(f"Kafka {version}: {'sound' if is_sound else 'LOSES THE COMMIT'}")


chaos()
