"""What the release stored opens whole today, and can be handed back to it until the format is raised."""

import json
import shutil

import pytest

from sliceq import Code, Refused
from tests.conformance.released.busy_location import BusyLocation, released_fields
from tests.support.builders import location
from tests.support.processes import SLICEQ, sliceq
from tests.support.up import Up

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

SEED = {"seed": location()}
DOWN_WITH_A_CAUSE = {"setHost": {"location": "seed", "host": "h1", "state": "DOWN", "cause": "ECC"}}


def check_run_works(up):
    """Today's, where it cannot have a stop timeout."""
    result = sliceq("run", "--url", up.url, "-l", "seed", "-t", "gpu-1", "--spot", "--", "sh", "-c", "exit 7")
    assert (result.returncode, "could not release" in result.stderr) == (7, False), result.stderr


@pytest.fixture(scope="module")
def stored(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with Up(folder, SEED, program=release.sliceq) as up:
        busy = BusyLocation(up.url, "old")
        busy.fill()
        check_run_works(up)
        return folder / "data", busy.views()


@pytest.fixture
def released_views(stored, tmp_path):
    """Also puts a copy of the release's data in `tmp_path`."""
    data, views = stored
    shutil.copytree(data, tmp_path / "data")
    return views


def check_the_log_agrees(up, program=SLICEQ):
    result = sliceq("replay", "--verify", "--json", "--kafka", up.kafka, "--url", up.url, program=program)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["agreesWith"] == ["the state topic", f"status at {up.url}"]


def test_with_keep_format_each_release_opens_what_the_other_wrote(release, released_views, tmp_path):
    with Up(tmp_path, SEED, "--keep-format") as up:
        old, new = BusyLocation(up.url, "old"), BusyLocation(up.url, "new")
        old.check_shows(released_views)
        old.check_remembers_request_ids()
        with pytest.raises(Refused, match="sliceq upgrade") as refusal:
            old.client.submit(DOWN_WITH_A_CAUSE)
        assert refusal.value.code is Code.FAILED_PRECONDITION
        old.check_goes_on_to_the_right_ends()
        new.fill()
        check_run_works(up)
        check_the_log_agrees(up)
        old_views, new_views = old.views(), new.views()

    with Up(tmp_path, SEED, program=release.sliceq) as up:
        old, new = BusyLocation(up.url, "old"), BusyLocation(up.url, "new")
        assert old.views() == released_fields(old_views, old.views())
        new.check_shows(released_fields(new_views, new.views()))
        new.check_remembers_request_ids()
        new.check_goes_on_to_the_right_ends()
        check_the_log_agrees(up, release.sliceq)


def test_up_raises_the_format_and_the_release_then_stops_and_harms_nothing(release, released_views, tmp_path):
    with Up(tmp_path, SEED) as up:
        BusyLocation(up.url, "old").check_shows(released_views)
        assert "format 2" in up.log.read_text()

    too_old = Up(tmp_path, SEED, program=release.sliceq)
    try:
        assert too_old.process.wait(180) == 1
    finally:
        too_old.process.kill()
    assert "this sliceq reads up to 1; upgrade it" in too_old.log.read_text()

    with Up(tmp_path, SEED) as up:
        old = BusyLocation(up.url, "old")
        old.check_shows(released_views)
        old.check_remembers_request_ids()
        old.check_goes_on_to_the_right_ends()
        assert old.client.submit(DOWN_WITH_A_CAUSE)["cause"] == "ECC"
        check_the_log_agrees(up)
