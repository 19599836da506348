"""Today's surface keeps all that every release's docs show. tests/integration has what needs a running system."""

from pathlib import Path

from tests.conformance.released import install
from tests.support.surface.command_line import command_line
from tests.support.surface.json_schemas import published_schemas
from tests.support.surface.python_api import python_api
from tests.support.surface.recordings import RELEASES, surprises

ROOT = Path(__file__).parents[2]


def test_every_release_is_recorded():
    assert sorted(commit[:7] for commit in install.RELEASES) == RELEASES


def test_python_names_signatures_views_and_closed_sets_are_kept():
    assert surprises("python", python_api()) == []


def test_commands_arguments_flags_variables_and_defaults_are_kept():
    assert surprises("commands", command_line()) == []


def test_the_schemas_accept_all_that_they_did():
    assert surprises("schemas", published_schemas(ROOT)) == []
