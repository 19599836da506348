"""A running system keeps all of every release's surface."""

import time

import pytest

from tests.support.surface import running_system
from tests.support.surface.comparison import breaks
from tests.support.surface.recordings import RELEASES, recorded
from tests.support.system import SERVICES

pytestmark = pytest.mark.parametrize("release", RELEASES)


@pytest.fixture(scope="module")
def exercised(system):
    running_system.exercise(system.url)
    return system


def test_routes_keep_their_parameters_and_response_fields(system, release):
    assert breaks(recorded(release, "routes"), running_system.routes(system.url)) == []


def test_grpc_methods_are_kept(system, release):
    assert breaks(recorded(release, "grpc"), running_system.grpc_methods(system.grpc_addresses["status"])) == []


def test_topics_are_kept(system, release):
    today = running_system.topics(system.cluster.bootstrap, system.cluster.prefix)
    assert breaks(recorded(release, "topics"), today) == []


def test_event_types_keep_their_fields(exercised, release):
    today = running_system.events(exercised.cluster.bootstrap, exercised.cluster.prefix)
    assert breaks(recorded(release, "events"), today) == []


def test_metrics_keep_their_types_and_labels(exercised, release):
    urls, deadline = {service: exercised.urls[service] for service in SERVICES}, time.monotonic() + 60
    # Some gauges may be a scrape late.
    while (broken := breaks(recorded(release, "metrics"), running_system.metrics(urls))) and (
        time.monotonic() < deadline
    ):
        time.sleep(0.5)
    assert broken == []
