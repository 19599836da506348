"""`sliceq up` and `sliceq demo`."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sliceq.client.connection import DEFAULT_PROJECT
from sliceq.client.local import LocalSystem
from sliceq.model.fleet import CommandDriver, Fleet
from sliceq.runtime.ports import free_ports
from sliceq_cli.exposure import with_exposure
from sliceq_cli.kafka_options import SecurityFlags, security_options, stack_kafka, stack_security
from sliceq_cli.options import FILE, FOLDER, PORT, setting
from sliceq_cli.output import note
from sliceq_cli.serve import bind_option, grpc_port_option, notify_targets_option, provisioner_options, topic_options

if TYPE_CHECKING:
    from sliceq_cli.stack.stack import Stack, StackSettings


def _warn_of_missing_programs(fleets: dict[str, Fleet], drivers: Path | None) -> None:
    for fleet in fleets.values():
        for name, pool in fleet.pools.items():
            driver = pool.driver
            if isinstance(driver, CommandDriver) and not (drivers and os.access(drivers / driver.program, os.X_OK)):
                note(f"Warning: pool {name} cannot start anything: --drivers has no executable {driver.program}.")


@click.command()
@setting("--this-host", is_flag=True, help="Run jobs on this machine, with an agent and tokens. Needs no --fleet.")
@setting("--fleet", type=FILE, help="Seeds an empty system; later, a difference is only reported.")
@setting("--data", type=FOLDER, required=True, help="For Kafka's data, keys and logs.")
@setting("--port", type=PORT, default=8080, help="For the HTTP API and the queue's metrics.")
@grpc_port_option
@setting("--kafka-port", type=PORT, default=9092, help="For the embedded Kafka, on loopback.")
@setting("--kafka", metavar="HOST:PORT", help="Use this cluster, not an embedded Kafka.")
@click.option("--restore", type=FILE, help="First restore this export of `replay --export`, onto an empty system.")
@setting("--job-key", type=FILE, help="The key that seals jobs; it is made if missing. Default: job.key in --data.")
@notify_targets_option()
@bind_option
@with_exposure
@provisioner_options
@topic_options
@security_options
def up(
    this_host: bool,
    fleet: Path | None,
    drivers: Path | None,
    request_id_retention: float,
    kafka_flags: SecurityFlags,
    **given: Any,
) -> None:
    """Run Kafka and the three services until SIGINT or SIGTERM; with --this-host, this machine's agent too."""
    from sliceq.parsing.files import read_fleet_file
    from sliceq_cli.stack.stack import Stack, StackSettings, make_data_folder
    from sliceq_cli.stack.this_host import has_machine_changed, with_this_host, write_fleet

    if not (fleet or this_host):
        raise click.UsageError("Give --this-host to run jobs on this machine, or --fleet FILE.")
    if this_host and given["exposure"].tls:
        raise click.UsageError(
            "--this-host excludes --tls-cert: put a proxy in front, or start `sliceq agent` yourself."
        )
    given["kafka"] = stack_kafka(given["kafka"])
    flags = ("--request-id-retention", f"{request_id_retention}s", *(("--drivers", str(drivers)) if drivers else ()))
    settings = StackSettings(provisioner_flags=flags, security=stack_security(given["kafka"], kafka_flags), **given)
    if this_host:
        make_data_folder(settings.data)
    is_own_file = fleet is not None
    fleet = fleet or write_fleet(settings.data)
    fleets, location, token = read_fleet_file(fleet), "", None
    _warn_of_missing_programs(fleets, drivers)
    if this_host:
        settings, location, token = with_this_host(settings, fleets)
    with Stack(settings) as stack:
        local = LocalSystem(stack.url, token, DEFAULT_PROJECT, location, os.getpid()) if token else None
        differences = stack.start(fleets, local)
        if differences and (is_own_file or has_machine_changed(differences)):
            note(f"{fleet} differs from the running fleet, and was not applied; `sliceq fleet apply` would apply it:")
            for difference in differences:
                note(f"  {difference}")
        _print_addresses(stack, settings)
        if token:
            click.echo(f"  Token        {settings.data / 'token'}  (for the console; your `sliceq` finds it by itself)")
            click.echo(
                f"Types: {fleets[location].types_in_words()}. Try: sliceq submit hello -- echo hi; sliceq logs -f hello"
            )
        stack.keep_running()


def _print_addresses(stack: "Stack", settings: "StackSettings") -> None:
    click.echo(f"sliceq is ready. Ctrl-C stops it{', but not its jobs' if settings.agents else ''}.")
    click.echo(f"  API          {stack.url}  (see /docs and /metrics)")
    click.echo(f"  gRPC         {stack.grpc_address()}")
    login = f"  (SASL PLAIN, as sliceq, with {settings.data / 'kafka-password'})" if settings.broker_password else ""
    click.echo(f"  Kafka        {stack.kafka}{login}")
    for name, url in stack.worker_urls.items():
        click.echo(f"  {name:<13}{url}/metrics")
    click.echo(f"  Logs         {stack.logs}")


@click.command()
@click.option("--kafka", metavar="HOST:PORT", help="Use this cluster; the demo's own topics are left on it.")
@click.option("--keep", is_flag=True, help="Run until Ctrl-C, with a larger workload to watch in the console.")
@security_options
def demo(kafka: str | None, keep: bool, kafka_flags: SecurityFlags) -> None:
    """Run the whole system with a sample workload. Without --keep, it ends by itself."""
    from sliceq.parsing.files import read_fleet_file
    from sliceq_cli.stack import demo_script
    from sliceq_cli.stack.demo import play
    from sliceq_cli.stack.demo_keep import play_for_ever
    from sliceq_cli.stack.stack import Stack, StackSettings

    security = stack_security(kafka, kafka_flags)
    port, grpc_port, kafka_port = free_ports(3)
    with tempfile.TemporaryDirectory(prefix="sliceq-demo-") as data:
        prefix = Path(data).name.rstrip("_") if kafka else "sliceq"
        settings = StackSettings(
            data=Path(data),
            port=port,
            grpc_port=grpc_port,
            kafka_port=kafka_port,
            kafka=kafka,
            topic_prefix=prefix,
            security=security,
        )
        if keep:
            with Stack(settings) as stack:
                click.echo("Starting Kafka, admission, the provisioner and status ...")
                stack.start(read_fleet_file(demo_script.FLEET))
                play_for_ever(stack)
        else:
            play(settings)
