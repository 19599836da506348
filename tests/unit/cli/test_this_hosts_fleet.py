"""When `up --this-host` offers its own file in place of the running fleet."""

import pytest

from sliceq.api.fleets import fleets_json
from sliceq.parsing.files import read_fleet_file
from sliceq_cli.fleet.changes import fleet_changes
from sliceq_cli.stack.this_host import has_machine_changed

CPU = "cpu: {chipsPerHost: 2, racks: {here: {hosts: vm}}}"


@pytest.mark.parametrize(
    ("running", "has_changed"),
    [
        (CPU + ", h100: {chipsPerHost: 8, racks: {r: {hosts: gpu1}}}", False),
        (CPU.replace("vm", "[vm, other]"), False),
        (CPU.replace("racks", "noticeSeconds: 5, racks"), False),
        (CPU.replace("2", "4"), True),
        (CPU.replace("vm", "old-name"), True),
        (CPU.replace("cpu", "a100"), True),
    ],
)
def test_a_fleet_that_has_grown_is_no_change_in_the_machine(tmp_path, running, has_changed):
    def fleets(pools):
        (file := tmp_path / "fleet.yaml").write_text(f"locations: {{local: {{pools: {{{pools}}}}}}}")
        return read_fleet_file(file)

    assert has_machine_changed(fleet_changes(fleets_json(fleets(running)), fleets(CPU))) is has_changed
