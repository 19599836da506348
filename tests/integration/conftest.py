import os

import pytest

from tests.support.processes import container_broker, embedded_broker
from tests.support.system import SERVICES, System


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    in_container = os.environ.get("SLICEQ_TEST_KAFKA") == "container"
    eager_cleaner = {"log.cleaner.backoff.ms": 200}
    with (
        container_broker()
        if in_container
        else embedded_broker(tmp_path_factory.mktemp("kafka"), **eager_cleaner) as address
    ):
        yield address


@pytest.fixture(scope="session")
def system(kafka, tmp_path_factory):
    """Shared. A test that harms a service makes a system of its own."""
    with System(kafka, tmp_path_factory.mktemp("system")) as running:
        running.start(*SERVICES)
        yield running
