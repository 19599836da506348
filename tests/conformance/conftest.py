from pathlib import Path

import pytest

from tests.integration.conftest import kafka, system  # noqa: F401

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public traces and references, which is kept beside the checkout and not in it."""
    folder = ROOT.parent / "shared"
    if not (folder / "traces").is_dir():
        pytest.skip(f"{folder} is not there")
    return folder
