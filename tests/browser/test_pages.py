"""The dashboard and the report in a real Chromium."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.environment import EXAMPLE, program
from tests.support.server import GPU, JOB, SAMPLE

pytestmark = pytest.mark.browser
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = "<img src=x onerror=alert(1)>\"'></a></option><b id=injected>{{7*7}}"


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
    """A page that must load nothing but documents, and those only from this machine."""
    with browser.new_context() as context:
        page, requests = context.new_page(), []
        page.on("request", requests.append)
        yield page
        assert all(r.resource_type == "document" and r.url.startswith(("http://127.0.0.1", "file:")) for r in requests)


def busy(server, **names):
    """Three workers, one of them slow, a timeout, a running task and a queued one."""
    job = JOB | {"model": names.get("model", "qwen")}
    gpu, slow = GPU | {"gpu_name": names.get("gpu", "RTX 4090")}, names.get("worker", "sloth")
    rows = [
        SAMPLE | job | gpu | {"worker": w, "duration_seconds": 9 if w == slow else 2.5} for w in ["a", "b", slow] * 8
    ]
    server.post("/v2/samples", [*rows, rows[0] | {"status": "timeout", "duration_seconds": 60}])
    for _ in range(2):
        server.post("/v2/tasks", job | gpu | {"fee": str(10**30)})
    server.post("/v2/tasks/claim", gpu | {"worker": slow})


def test_an_empty_store_says_how_to_get_timings_in(serve, page):
    page.goto(serve().url)
    expect(page.get_by_text("tasktime import timings.csv")).to_be_visible()


def test_the_fleet_is_searched_and_a_record_opened_by_keyboard_alone(serve, page):
    page.goto(serve(None, "--load", EXAMPLE).url)
    expect(page.locator("tbody tr")).to_have_count(2)
    for key in ("Tab", "Enter", "Tab"):  # the skip link, then the search box
        page.keyboard.press(key)
    page.keyboard.type("360M epyc")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.wait_for_load_state()
    stops = (page.keyboard.press("Tab") or page.evaluate("document.activeElement.innerText") for _ in range(15))
    assert "smollm2-360m" in stops
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="smollm2-360m")).to_be_visible()
    expect(page.get_by_text("output tokens/s")).to_be_visible()
    expect(page.locator("svg").first.locator(".dot")).to_have_count(137)


def test_a_large_fleet_is_shown_a_page_at_a_time(serve, page):
    server = serve()
    server.post("/v2/samples", [SAMPLE | {"model": f"model-{n:04}"} for n in range(10_000)])
    page.goto(server.url)
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_text("101 to 200 of 10,000")).to_be_visible()
    expect(page.locator("tbody tr")).to_have_count(100)


def test_the_calculator_lists_each_gpu_and_names_a_bad_field(serve, page):
    server = serve()
    server.post("/v2/samples", [SAMPLE] * 10 + [SAMPLE | {"gpu_name": "H100", "duration_seconds": 1}] * 10)
    page.goto(server.url + "/calculator")
    for label, value in (("model", "qwen"), ("input tokens", "500"), ("max new tokens", "80")):
        page.get_by_label(label, exact=True).fill(value)
    page.get_by_role("button", name="Estimate").click()
    expect(page.locator("tbody tr")).to_contain_text(["H100", "RTX 4090"])
    expect(page.locator("tbody tr").last).to_contain_text("2.5 s")
    page.goto(server.url + "/calculator?task_type=sd&model=m&steps=0")
    expect(page.get_by_role("alert")).to_contain_text("steps: must be a positive integer")


def test_a_token_is_asked_for_and_only_the_right_ones_sign_in(serve, page):
    page.goto(serve(token="full", read_token="read", worker_token="work").url)
    for token, heading in (("work", "Sign in"), ("read", "No timings yet")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(
            page.get_by_role("alert") if token == "work" else page.get_by_role("heading", name=heading)
        ).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


@pytest.mark.parametrize("width", [1200, 360])
def test_markup_in_names_stays_text_and_every_page_fits_the_screen(serve, page, width):
    server = serve()
    busy(server, model=MARKUP, gpu=MARKUP, worker=MARKUP)
    page.set_viewport_size({"width": width, "height": 800})

    def check(*texts):
        for text in (MARKUP, *texts):
            expect(page.locator("main")).to_contain_text(text)
        assert page.locator("#injected, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width

    page.goto(server.url)
    check("ready")
    page.locator("tbody a").click()
    check("live miss rate")
    expect(page.locator("svg .color-2 .dot")).to_have_count(1)
    page.get_by_role("link", name="Workers").click()
    check("slow", "times as long as the median worker's")
    page.get_by_role("link", name="Queue").click()
    check("Expected to go", "Priority")
    page.get_by_role("link", name="Calculator").click()
    page.get_by_label("model", exact=True).fill(MARKUP)
    page.keyboard.press("Enter")
    check("samples of this model")


def test_the_report_is_one_page_with_the_policies_and_the_trade(tasktime, page):
    Path("odd.jsonl").write_text(json.dumps(SAMPLE | {"model": MARKUP}))
    assert tasktime("backtest", EXAMPLE, "odd.jsonl", "--fixed-timeout", 2, "--report", "report.html").status == 0
    page.goto(Path("report.html").resolve().as_uri())
    expect(page.get_by_role("region", name="Policies").first.locator("tbody th")).to_have_text(
        ["adaptive", "relay", "your fixed timeout"]
    )
    expect(page.get_by_role("region", name="each miss rate").first.locator("tbody tr")).to_have_count(5)
    expect(page.locator("svg")).to_have_count(10)
    assert MARKUP in page.locator("main").text_content() and page.locator("#injected").count() == 0
