import pytest

from tests.conformance.released.install import LAST_RELEASE, RELEASES, install

pytest.register_assert_rewrite("tests.conformance.released.busy_location", "tests.conformance.released.released_folder")


@pytest.fixture(scope="module", params=RELEASES, ids=lambda commit: commit[:7])
def release(request):
    return install(request.param)


@pytest.fixture(scope="session")
def last_release():
    return install(LAST_RELEASE)


@pytest.fixture(scope="module", autouse=True)
def own_state_folder(tmp_path_factory):
    """`up` tells its starter's commands there how to find it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
