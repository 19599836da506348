"""One tour of the console in a second engine."""

from playwright.sync_api import expect

from tests.conformance.console.conftest import ONE_DAY, act, card, names, visit
from tests.support.browser import firefox, watched_page
from tests.support.hosts import Hosts, fleet_with_agents


def test_its_pages_a_live_log_and_an_action_work_in_firefox(system, tmp_path):
    client = system.add_location(fleet_with_agents(["h1"]) | {"maintenance": {"fans": {"hosts": "h1", **ONE_DAY}}})
    with Hosts(client, system.url, tmp_path) as hosts, firefox() as browser, watched_page(browser) as page:
        hosts.sh("job", "echo '<b>begun'; exec sleep 600", max_run=600)
        visit(page, client, system, "queue")
        names(page).click()
        expect(page.locator(".log")).to_have_text("<b>begunLive")
        act(page, "Release")
        expect(card(page, "What happened")).to_contain_text("Cancelled")
        for key, part in (("3", ".quota"), ("4", ".branch"), ("5", ".track"), ("2", "canvas")):
            page.keyboard.press(key)
            expect(page.locator(part)).to_be_visible()
        page.locator("canvas").press("End")
        expect(page.locator(".host h2")).to_have_text("h1")
