"""Today's surface keeps all of every release's. tests/integration does the same for what needs a running system."""

from pathlib import Path

import pytest

from tests.support.surface.command_line import command_line
from tests.support.surface.comparison import breaks
from tests.support.surface.json_schemas import published_schemas
from tests.support.surface.python_api import python_api
from tests.support.surface.recordings import RELEASES, recorded

ROOT = Path(__file__).parents[2]

every_release = pytest.mark.parametrize("release", RELEASES)


def test_the_first_release_is_among_the_recordings():
    assert "e95f7b7" in RELEASES


@every_release
def test_python_names_signatures_views_and_closed_sets_are_kept(release):
    assert breaks(recorded(release, "python"), python_api()) == []


@every_release
def test_commands_arguments_flags_variables_and_defaults_are_kept(release):
    assert breaks(recorded(release, "commands"), command_line()) == []


@every_release
def test_the_schemas_accept_all_that_they_did(release):
    assert breaks(recorded(release, "schemas"), published_schemas(ROOT)) == []
