"""What the first release's `up` stored, with no tokens, opens whole today."""

from types import SimpleNamespace

import pytest

from tests.conformance.released.install import FIRST_RELEASE, install
from tests.conformance.released.released_folder import busy_location, check_is_restored, check_opens_whole, export
from tests.support.builders import location
from tests.support.up import Up

pytestmark = pytest.mark.timeout(600)

SEED = {"seed": location()}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    release, folder = install(FIRST_RELEASE), tmp_path_factory.mktemp("first")
    with Up(folder, SEED, program=release.sliceq) as up:
        busy = busy_location(up)
        busy.fill()
        export(release, up, folder / "export.jsonl")
        return SimpleNamespace(folder=folder, views=busy.views(), export=folder / "export.jsonl")


def test_its_folder_opens_whole(stored):
    with Up(stored.folder, SEED) as up:
        check_opens_whole(up, stored.views, stored.export)


def test_its_export_restores(stored, tmp_path):
    with Up(tmp_path, SEED, "--restore", stored.export) as up:
        check_is_restored(up, stored.views, stored.export)
