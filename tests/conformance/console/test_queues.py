"""Queues, cores, memory, parts of chips and work with no chips, in a real browser."""

import shlex

import pytest
from playwright.sync_api import expect

from sliceq.api.queued_resources import queued_resource
from sliceq.client import Client
from tests.conformance.console.conftest import RACKS, card, names, visit, visit_request
from tests.conformance.console.test_reach import assert_accessible
from tests.support.builders import location, pool
from tests.support.processes import sliceq

POOLS = {"gpu": pool(racks=RACKS, coresPerHost=64, memoryPerHost="800G", partsPerChip=4)}
QUEUES = {
    "main": {"hosts": "h[1-3]", "default": True, "priority": 10, "maxRunSeconds": 172800},
    "debug": {"hosts": "h2", "priority": 50, "maxRunSeconds": 1800, "maxHosts": 1, "perOwner": {"running": 2}},
    "smith": {"hosts": "h4", "priority": 100, "projects": ["speech"]},
    "preempt": {"tier": "spot"},
    "retired": {"projects": [], "priority": -1},
    "spare": {"hosts": "h3", "priority": -2, "maxCoresPerHost": 16},
}
TERMS = {
    "qos": {"long": {"perOwner": {"chips": {"gpu": 8}}}},
    "groups": {"science": {"quota": {"gpu": 8}}},
    "projects": {"vision": {"group": "science", "spotQuota": {"gpu": 0}}, "speech": {"quota": {"gpu": 8}}},
}


@pytest.fixture(scope="module")
def lab(system):
    """h1 has a shared chip and work with no chips, and h2 has no memory left."""
    client = system.add_location(location(POOLS, queues=QUEUES, **TERMS))
    client.create("greedy", "gpu-1", cores=18, memory="800G", queue="debug")
    client.create("half", "gpu-0.5", hosts="h1")
    client.create("quarter", "gpu-0.25", qos="long")
    with Client(system.url, project="speech", location=client.location) as speech:
        speech.create("prepare", "gpu-0", cores=16, memory="25G", hosts="h1")
    body = queued_resource("gpu-8", memory="all", exclude="h1")
    body["scheduling"]["alternatives"] = [{"queue": "preempt", "after": "3600s"}]
    client.create_from("waits", body)
    return client


def requests(page):
    return card(page, "requests").locator("tbody tr")


def test_the_overview_shows_queues_and_filters_by_them(page, lab, system):
    visit(page, lab, system, "queue")
    for text in ("21free", "0.25 left on shared chips", "9 short of cores or memory", "Cores: 40 of 256"):
        expect(page.locator(".pool")).to_contain_text(text)
    expect(page.locator("[data-key='queue debug'] td")).to_have_text(
        [
            "debug",
            "h2",
            "50",
            "runs up to 30m · up to 1 host · each owner: 2 running",
            "all projects",
            "gpu: 0",
            "1",
            "0",
        ]
    )
    expect(page.locator("[data-key='queue smith']")).to_contain_text("only speech")
    expect(requests(page).first).to_contain_text("not on h1")
    page.get_by_role("link", name="Show all 7").click()
    page.locator(".queues").get_by_role("link", name="long").click()
    expect(requests(page)).to_contain_text(["gpu-0.252 cores, 25 GiBmainqos long"])
    page.get_by_role("link", name="qos: long").click()
    expect(names(page)).to_have_count(5)
    page.get_by_label("queue", exact=True).select_option("debug")
    expect(names(page)).to_have_text(["vision/greedy"])


def test_a_requests_page_has_its_queue_sizes_and_host_lists(page, lab, system):
    expected = {
        "waits": ["On each hostall memory", "Queuemain", "Not onh1", "Or elsequeue preempt after 1h"],
        "half": ["gpu-0.5 (0.5 of a chip)", "Holds4 cores, 50 GiB", "Only onh1"],
    }
    for id_, texts in expected.items():
        visit_request(page, lab, system, id_)
        for text in texts:
            expect(card(page, "Details")).to_contain_text(text)


def test_the_map_and_a_host_show_who_has_which_part(page, lab, system):
    visit(page, lab, system, "fleet?host=h1")
    for text in ("0.75 of 8 chips", "Cores22 of 64", "100 GiB of 800 GiB", "0.25 of chip 0", "no chips · 16 cores"):
        expect(page.locator(".host")).to_contain_text(text)
    expect(page.locator(".chip-grid li").first).to_contain_text("0.5 held by half")
    marks = ["vision1.75 chips", "shared chips1 host", "work with no chips1 host", "short of cores or memory2 hosts"]
    expect(page.locator(".legend .chip")).to_contain_text(marks)
    box = page.locator(".cursor").bounding_box()
    page.mouse.move(box["x"] + 10, box["y"] + 10)
    for text in ("vision: 0.25 of a chip", "speech: no chips", "Cores: 22 of 64"):
        expect(page.locator(".tip")).to_contain_text(text)


def test_projects_show_every_quota_that_binds_them(page, lab, system):
    visit(page, lab, system, "projects")
    expect(page.locator(".quota")).to_have_text(
        ["2 of 8", "1.75, limited by its groupGroup science: 1.75 of 8Spot: 0 of 0 At quota"]
    )


def test_an_empty_queues_command_works_where_no_queue_is_the_default(page, system):
    queues = {"smith": {"projects": ["smith"]}, "open": {"hosts": "b1"}}
    pools = {"gpu": pool(), "big": pool(racks={"r": {"hosts": "b1"}})}
    visit(page, system.add_location(location(pools, queues=queues)), system, "queue")
    assert sliceq(*shlex.split(page.locator(".command code").text_content())[1:]).returncode == 0
    expect(names(page)).to_have_text(["default/first-try"])


@pytest.mark.parametrize(("scheme", "width"), [("light", 1400), ("dark", 360)])
def test_these_pages_pass_axe_and_fit_the_screen(page, lab, system, scheme, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 900})
    parts = {
        "queue?queue=main&allQueues=yes": ".queues",
        "fleet?host=h1": ".host",
        "projects": ".quota",
        f"request?name={lab.full_name('waits')}": ".tiles",
    }
    assert_accessible(page, lab, system, parts)
