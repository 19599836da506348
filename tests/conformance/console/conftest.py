import pytest

from tests.support.browser import chromium, watched_page
from tests.support.builders import location, pool

RACKS = {"r1": {"hosts": "h[1-2]", "block": "ib1"}, "r2": {"hosts": "h[3-4]", "block": "ib1"}}
MARKUP = "<img src=x onerror=alert(1)><b>'\"&amp;"
ONE_DAY = {"from": "2999-01-01T00:00:00Z", "until": "2999-01-02T00:00:00Z"}


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    with watched_page(browser, permissions=["clipboard-read", "clipboard-write"], timezone_id="Asia/Tokyo") as opened:
        yield opened


def fleet(**more):
    return location({"gpu": pool(racks=RACKS)}, **{"projects": {"vision": {"quota": {"gpu": 64}}, "*": {}}, **more})


@pytest.fixture
def client(system):
    """`train` runs on one rack, and `big` waits with a hold on both."""
    client = system.add_location(fleet())
    client.create("train", "gpu-16", max_run=7200)
    client.create("big", "gpu-32")
    return client


def visit(page, client, system, route):
    page.goto(f"{system.url}/#/{route}{'&' if '?' in route else '?'}location={client.location}")


def visit_request(page, client, system, id_):
    page.goto(f"{system.url}/#/request?name={client.full_name(id_)}")


def names(page):
    return page.locator("tbody a.name")


def card(page, title):
    return page.locator(f".card[data-key='{title}']")


def act(page, label):
    page.get_by_role("button", name=label, exact=True).click()
    confirm(page, label)


def confirm(page, label):
    page.get_by_role("dialog").get_by_role("button", name=label).click()
