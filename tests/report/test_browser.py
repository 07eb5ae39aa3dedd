"""The page as Chromium lays it out on a desktop, on a phone and on paper."""

import os
import shutil

import pypdfium2
import pytest
from playwright.sync_api import sync_playwright

from evenvoice.report.page import write_report

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
A4_WIDTH = round((210 - 2 * 10) / 25.4 * 96)  # In CSS pixels, within the page's margins.

BEYOND_THE_EDGE = """selector => [...document.querySelectorAll(selector)]
    .filter(element => element.getBoundingClientRect().right > document.documentElement.clientWidth + 1)
    .map(element => element.outerHTML.slice(0, 200))"""

# An image's own text cannot be measured, so each panel is laid out once more as part of a page.
PANEL_FAULTS = """() => [...document.images].flatMap(image => {
    const bytes = Uint8Array.from(atob(image.src.split(",")[1]), letter => letter.charCodeAt(0));
    const source = new DOMParser().parseFromString(new TextDecoder().decode(bytes), "image/svg+xml");
    const panel = document.body.appendChild(source.documentElement);
    Object.assign(panel.style, {width: `${image.width}px`, height: `${image.height}px`});
    const frame = panel.getBoundingClientRect(), texts = [...panel.querySelectorAll("text")], faults = [];
    const boxes = texts.map(text => text.getBoundingClientRect());
    boxes.forEach((box, at) => {
        const said = texts[at].textContent;
        const scale = image.width / panel.viewBox.baseVal.width;
        const size = scale * parseFloat(getComputedStyle(texts[at]).fontSize);
        if (size < 11) faults.push(`${said} is ${size} px high`);
        if (box.left < frame.left - 1 || box.right > frame.right + 1 || box.top < frame.top - 1
            || box.bottom > frame.bottom + 1) faults.push(`${said} is cut`);
        boxes.slice(0, at).forEach((other, earlier) => {
            if (Math.min(box.right, other.right) - Math.max(box.left, other.left) > 0
                && Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top) > 2)
                faults.push(`${said} overlaps ${texts[earlier].textContent}`);
        });
    });
    panel.remove();
    return faults;
})"""


def long_names(clips):
    return clips.assign(speaker="recordings/2024/" * 3 + clips["speaker"], **{"place" * 8: clips["gender"]})


@pytest.fixture(scope="module")
def tab(require):
    require(chromium := shutil.which("chromium"), "chromium on the PATH")
    with sync_playwright() as playwright:
        # Chromium refuses to start its sandbox for root.
        browser = playwright.chromium.launch(
            executable_path=chromium, args=OFFLINE, chromium_sandbox=os.geteuid() != 0
        )
        yield browser.new_page(offline=True)


@pytest.fixture(scope="module", params=["whole", "cross-validation", "failed trials"])
def page(request, tab, make_run, cross_validation):
    folder, said = cross_validation, "In cross-validation on 480 test clips"
    if request.param == "whole":
        folder, said = make_run(seeds=[0], edit=long_names, bias=0.2), "use adversarial"
    elif request.param == "failed trials":
        folder = make_run(["baseline", "adversarial"], [0], codes=False, failing="adversarial")
        said = "3 of 4 trials failed"
    tab.goto(write_report(folder).as_uri())
    assert said in tab.inner_text("body")
    return tab


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (390, 844)])
def test_on_a_screen_the_answer_comes_first_and_everything_is_legible(page, width, height):
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": width, "height": height})
    headline = page.locator("h2").first
    assert headline.inner_text().startswith("To rate emotion, use")
    assert headline.bounding_box()["y"] < height / 3
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(BEYOND_THE_EDGE, "dd, .verdict, img, .scroll") == []
    assert page.locator("img").count() > 5
    assert page.evaluate(PANEL_FAULTS) == []


def test_on_paper_no_column_is_lost_and_folded_sections_are_open(page):
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    assert page.evaluate(BEYOND_THE_EDGE, "table, pre, img, dd") == []
    sheets = pypdfium2.PdfDocument(page.pdf(prefer_css_page_size=True))
    assert [round(side) for side in sheets[0].get_size()] == [595, 842]
    printed = "".join("".join(sheet.get_textpage().get_text_range().split()) for sheet in sheets)
    assert page.locator("details:not([open]) td").count() > 20
    cells = {"".join(cell.split()) for cell in page.locator("td").all_text_contents()}
    assert [cell for cell in cells if cell not in printed] == []
    assert "min_group_clips" in printed
