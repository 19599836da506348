"""A running system keeps all that every release's docs show."""

import time

import pytest

from tests.support.surface import running_system
from tests.support.surface.recordings import surprises
from tests.support.system import SERVICES


@pytest.fixture(scope="module")
def exercised(system):
    running_system.exercise(system.url)
    running_system.exercise_jobs_and_sharing(system.url)
    return system


def test_routes_keep_their_parameters_and_response_fields(system):
    assert surprises("routes", running_system.routes(system.url)) == []


def test_grpc_methods_are_kept(system):
    assert surprises("grpc", running_system.grpc_methods(system.grpc_addresses["status"])) == []


def test_topics_are_kept(system):
    today = running_system.topics(system.cluster.bootstrap, system.cluster.prefix)
    assert surprises("topics", today) == []


def test_event_types_keep_their_fields(exercised):
    today = running_system.events(exercised.cluster.bootstrap, exercised.cluster.prefix)
    assert surprises("events", today) == []


def test_metrics_keep_their_types_and_labels(exercised):
    urls, deadline = {service: exercised.urls[service] for service in SERVICES}, time.monotonic() + 60
    # Some gauges may be a scrape late.
    while (broken := surprises("metrics", running_system.metrics(urls))) and (time.monotonic() < deadline):
        time.sleep(0.5)
    assert broken == []
