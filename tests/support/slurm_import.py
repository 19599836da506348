"""Runs `fleet import` on texts. Each keyword is a file beside slurm.conf, and a flag where there is one."""

from pathlib import Path
from tempfile import TemporaryDirectory

from click.testing import CliRunner

from sliceq.parsing.files import read_fleet_file
from sliceq_cli.main import cli

ALL = "\nPartitionName=p Nodes=ALL\n"


def run(conf, **files):
    with TemporaryDirectory() as folder:
        for name, text in {"slurm": conf, **files}.items():
            Path(folder, f"{name}.conf").write_bytes(text.encode("latin-1"))
        flags = [f"--{name}={folder}/{name}.conf" for name in ("gres", "topology", "accounts") if name in files]
        return CliRunner().invoke(cli, ["fleet", "import", f"{folder}/slurm.conf", *flags])


def imported(conf, **files):
    """The fleet as `fleet apply` reads it, and what was left out."""
    result = run(conf, **files)
    assert result.exit_code == 0, result.output
    with TemporaryDirectory() as folder:
        (path := Path(folder, "fleet.yaml")).write_text(result.stdout)
        (fleet,) = read_fleet_file(path).values()
    return fleet, result.stderr
