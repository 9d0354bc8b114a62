"""A capacity plan, as a report and on the dashboard."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.environment import EXAMPLE
from tests.support.pages import MARKUP, drawn
from tests.support.server import SAMPLE

pytestmark = pytest.mark.browser


def test_the_report_has_the_fleets_and_a_chart_for_each_gpu(tasktime, page, audit, short_plans):
    job = ["--rate", 1, "--model", "llama3.1:8b", "--completion-tokens", 200, "--within", 10]
    gpus = ["--gpu", "H100=2.5", "--gpu", "GTX 1650=0.1", "--gpu", f"L4 {MARKUP.replace('=', '')}=0.3"]
    assert tasktime("plan", *job, *gpus, "--report", "plan.html").status == 0
    page.context.set_offline(True)
    page.goto(Path("plan.html").resolve().as_uri())
    expect(page.locator(".headline")).to_contain_text("a guess")
    expect(page.get_by_role("region", name="Fleets").locator("tbody tr").last).to_contain_text("does not fit")
    assert [bool(drawn(canvas)) for canvas in page.locator("canvas").all()] == [True, True]
    assert page.locator("#injected, img").count() == 0
    audit()


def test_the_dashboard_plans_for_its_latest_samples(serve, page, audit):
    page.goto(serve(None, "--load", EXAMPLE).url)
    page.get_by_role("link", name="Capacity").click()
    page.get_by_role("button", name="Plan").click()
    expect(page.get_by_label("Done within")).to_be_focused()
    page.get_by_label("Done within").fill("60")
    page.keyboard.press("Enter")
    expect(page.locator(".headline")).to_contain_text("The goal is met by")
    expect(page.get_by_text("samples of this model").first).to_be_visible()
    assert drawn(page.locator("canvas").first)
    audit()


def test_the_dashboard_says_which_configuration_it_plans_for_and_takes_another(serve, page):
    server = serve()
    timed = [SAMPLE | {"quantize_bits": 4}] * 12
    assert server.http.post("/v2/samples", json=timed).is_success
    page.goto(f"{server.url}/capacity?within_seconds=60&rate=0.1&model=qwen&completion_tokens=80&input_tokens=500")
    expect(page.get_by_text("This is for qwen (4-bit), the configuration that was timed most.")).to_be_visible()
    page.get_by_label("Data type").fill("float32")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The configuration qwen (float32) has not been timed.")).to_be_visible()
