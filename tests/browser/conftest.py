"""A real Chromium, shared by the tests of the dashboard and the report."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.environment import program

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PHONE, DESKTOP = {"width": 360, "height": 640}, {"width": 1200, "height": 800}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    executable = program("chromium", "chromium-browser", "google-chrome")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=QUIET) as launched,
    ):
        yield launched


@pytest.fixture
def page(browser):
    """A page that must load nothing from another machine, raise no error and break no rule of its own policy."""
    with browser.new_context(viewport=DESKTOP, has_touch=True) as context:
        page, requests, errors = context.new_page(), [], []
        page.on("request", requests.append)
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        yield page
        assert all(request.url.startswith(("http://127.0.0.1", "file:", "data:")) for request in requests)
        assert not errors


@pytest.fixture
def audit(page):
    """Checks the present page with axe-core, and that it fits a phone and a desktop."""

    def check():
        for size in (PHONE, DESKTOP):
            page.set_viewport_size(size)
            expect(page.locator("html")).to_have_js_property("scrollWidth", size["width"])
        found = Axe().run(page)
        assert not found.violations_count, found.generate_report()

    return check


@pytest.fixture
def refresh(page):
    """Gives a function that hurries the page's timers until a locator shows a text."""
    page.clock.install()
    pending = set()
    page.on("request", lambda request: pending.add(request))
    for event in ("requestfinished", "requestfailed"):
        page.on(event, lambda request: pending.discard(request))

    def until(locator, text):
        for _ in range(600):
            if text in " ".join(locator.all_inner_texts()):
                return
            if not pending:  # or the page would lose patience with a service that is merely busy
                page.clock.run_for(1000)
            page.wait_for_timeout(50)
        pytest.fail(f"the page never showed {text!r}:\n{page.inner_text('body')}")

    return until
