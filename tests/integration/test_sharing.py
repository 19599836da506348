"""Sharing through a running system, as the client and the command line show it."""

from datetime import UTC, datetime, timedelta

import httpx

from tests.support.builders import location, pool


def window(hosts, start, until):
    times = [(datetime.now(UTC) + timedelta(hours=hours)).isoformat() for hours in (start, until)]
    return {"hosts": hosts, "from": times[0], "until": times[1]}


def test_views_say_what_a_request_got_and_on_what_terms(system):
    pools = {"gpu": pool(1, defaultRunSeconds=600), "old": pool(racks={"r2": {"hosts": "o[1-2]"}})}
    client = system.add_location(location(pools, projects={"vision": {"quota": {"gpu": 0}}}))
    borrower = client.create("a", "gpu-8", borrow=True)
    assert (borrower.tier, borrower.borrowing, borrower.max_run_duration) == ("on-demand", True, "600s")
    assert client.update("a", extend=60).max_run_duration == "660s"
    assert (borrower.checkpoint_time, client.checkpoint("a").checkpoint_time > borrower.create_time) == (None, True)
    either = client.create("b", "gpu-8", alternatives=["old-16"], paused=True)
    assert (either.paused, either.accelerator_type) == (True, None)
    assert client.update("b", paused=False).accelerator_type == "old-16"
    googles = httpx.get(f"{system.url}/v2/{client.full_name('b')}").json()
    (node,) = googles["tpu"]["nodeSpec"]
    assert node["node"]["acceleratorType"] == "old-16"
    assert httpx.get(f"{system.url}/v2/{client.parent()}/nodes/{node['nodeId']}").json()["acceleratorType"] == "old-16"
    assert [(each.pool, each.shares[0].held["spot"]) for each in client.shares()] == [("gpu", 8), ("old", 0)]


def test_a_window_shows_on_its_hosts_and_on_the_work_that_it_will_end(system):
    client = system.add_location(location({"gpu": pool(4)}))
    client.create("endless", "gpu-8")
    client.create("short", "gpu-8", max_run=60)
    windows = {"firmware": window("h[1-2]", 1, 2), "fans": window("h4", -1, 1), "past": window("h3", -2, -1)}
    fleet = {"locations": {client.location: location({"gpu": pool(4)}, maintenance=windows)}}
    (ended,) = client.ended_by_maintenance(fleet)
    assert (ended.name, ended.maintenance.name) == (client.full_name("endless"), "firmware")
    assert client.get("endless").maintenance is None
    client.apply_fleet(fleet)
    assert [each.maintenance for each in client.list()] == [ended.maintenance, None]
    assert [host.maintenance and (host.maintenance.name, host.maintenance.in_force) for host in client.hosts()] == [
        ("firmware", False),
        ("firmware", False),
        None,
        ("fans", True),
    ]
