import pytest

from tests.conformance.released.install import FIRST_RELEASE, install

pytest.register_assert_rewrite("tests.conformance.released.busy_location")


@pytest.fixture(scope="session")
def release():
    return install(FIRST_RELEASE)
