"""The system's own Chromium, headless."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

PATIENCE_MILLIS = 60_000
PLAIN_HOST = "sliceq.test"
"""Chromium takes it for loopback's address, and unlike that does not count it as secure."""

expect.set_options(timeout=PATIENCE_MILLIS)


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "chromium is not on PATH; `make conformance` installs it"
    options = {"executable_path": program, "args": [f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1"]}
    with sync_playwright() as playwright, contextlib.closing(playwright.chromium.launch(**options)) as it:
        yield it


@contextlib.contextmanager
def watched_page(browser, **options):
    """It fails on a script error, a breach of the content policy, or a request to another host."""
    faults, hosts = [], ("127.0.0.1", PLAIN_HOST)
    with contextlib.closing(browser.new_context(**{"viewport": {"width": 1400, "height": 900}, **options})) as context:
        context.set_default_timeout(PATIENCE_MILLIS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda r: urlsplit(r.url.removeprefix("blob:")).hostname in hosts or faults.append(r.url))
        yield page
    assert faults == []


def aside(function, *arguments):
    """Playwright keeps an event loop running on this thread, so whatever calls `asyncio.run` needs another."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()
