"""What `submit` and `run` ask for without --type."""

import click

from sliceq.client import Client
from sliceq.model.accelerators import type_name
from sliceq.model.errors import some
from sliceq.model.fleet import CPU
from sliceq.model.names import split_name
from sliceq.parsing.written_types import exact_type


def usual_type(client: Client, name: str, driver: str = "agent") -> str | None:
    """One chip of the only pool that runs jobs, or else one core. None if no pool runs jobs."""
    location = split_name(name).location
    pools = client.read("fleet")["locations"].get(location, {}).get("pools", {})
    running = {name: pool for name, pool in pools.items() if pool["driver"]["kind"] == driver}
    for choice in ([*running], [name for name, pool in running.items() if pool.get("chip") == CPU]):
        if len(choice) == 1:
            return exact_type(choice[0], 1)
    if not running:
        return None
    raise click.UsageError(f"Missing option '--type', such as {some([type_name(name, 1) for name in running])}.")
