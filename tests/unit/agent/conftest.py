import pytest

from tests.support.agents import running_agent


@pytest.fixture(scope="package")
def agent(tmp_path_factory):
    """One for all tests that do it no harm."""
    with running_agent(tmp_path_factory.mktemp("agent"), "--log-mib", 1, "--sample-seconds", 0.1) as running:
        yield running


@pytest.fixture
def status(agent):
    yield agent.status
    agent.status.order()
