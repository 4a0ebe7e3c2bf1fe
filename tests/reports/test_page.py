"""Every kind of page, in a real browser."""

import pytest
from playwright.sync_api import sync_playwright
from report_fakes import HOSTILE, every_record, full_report
from stand_ins.browser import chromium_path

import palmtop

pytestmark = pytest.mark.slow

# Whatever sticks out of the window, or out of a table that would then have to scroll.
OVERFLOWING = """() => [...document.querySelectorAll("body *")]
    .filter(x => x.getBoundingClientRect().right > innerWidth + 0.5 || x.getBoundingClientRect().left < -0.5
        || x.matches(".table") && x.scrollWidth > x.clientWidth + 1)
    .map(x => x.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium_path()) as chromium:
        context = chromium.new_context(offline=True)
        context.set_default_timeout(180_000)
        yield context.new_page()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a record's page, and at the end checks that none complained or asked for anything else."""
    complaints, requests, opened = [], [], []
    listeners = {
        "console": lambda message: complaints.append(message.text),
        "pageerror": lambda error: complaints.append(error),
        "request": lambda request: requests.append(request.url),
    }

    def show(record, width):
        path = tmp_path / f"{len(opened)}.html"
        palmtop.report(record, output=path)
        opened.append(path.as_uri())
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(path.as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert (complaints, requests) == ([], opened)


@pytest.mark.parametrize("kind", every_record())
def test_a_page_fits_a_phone_and_keeps_names_as_text(show, kind):
    page = show(every_record(HOSTILE)[kind], width=360)
    assert page.evaluate(OVERFLOWING) == []
    assert page.locator("script, img").count() == 0
    if kind != "first version":
        name = HOSTILE.replace("\x1b", "\\x1b")
        assert name in page.inner_text("h1") and name in page.title()


def test_the_answer_comes_first_and_then_the_charts(show):
    page = show(full_report(), width=1280)
    assert page.evaluate(OVERFLOWING) == []
    assert page.inner_text("h1") == "model takes 30.5 ms on this machine (AMD EPYC)"
    titles = ["Latency over time", "Distribution", "Layers", "Roofline", "Memory", "Advice", "What ran"]
    assert page.locator("h2").all_inner_texts() == titles
    assert [chart.bounding_box()["width"] > 400 for chart in page.locator("[role=img]").all()] == [True] * 5
    assert page.evaluate("document.querySelector('polyline').points.length") == 100


def test_more_layers_unfold_without_a_script(show):
    page = show(full_report(), width=1280)
    fastest = page.get_by_role("cell", name="model.layer.1", exact=True)
    assert not fastest.is_visible()
    page.get_by_text("Show 18 more").click()
    assert fastest.is_visible()


def test_it_follows_the_dark_theme(show):
    page, colours = show(full_report(), width=360), {}
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        colours[scheme] = page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
    assert colours["dark"] < 40 and colours["light"] > 220
