"""A report of 17 jobs on a laptop's screen, in Chromium."""

import pytest

from anchoring.report.inputs import ReportInputs
from anchoring.report.page.render import pages
from tests.report.synthetic import make_job, make_sweep, noisy

MODELS = ("SmolLM2-135M-Instruct", "Llama-3.2-3B-Instruct", "Mistral-7B-Instruct-v0.3")
HIDDEN_NAMES = """box => {
    box.scrollLeft = box.scrollWidth;
    const cells = [...box.querySelector("tbody tr").cells].filter((cell) => cell.matches(".name, th"));
    let edge = box.getBoundingClientRect().left;
    const hidden = cells.filter((cell) => {
        const [{ left, right }, before] = [cell.getBoundingClientRect(), edge];
        edge = right;
        return left < before - 1;
    });
    return { scrolls: box.scrollLeft > 0, names: cells.map((cell) => cell.textContent), hidden: hidden.length };
}"""


@pytest.fixture(scope="module")
def page(tab, tmp_path_factory):
    jobs = [
        make_job(model, dataset, seed=seed)
        for model in MODELS
        for dataset in ("PopQA", "TriviaQA", "HotpotQA")
        for seed in (0, 1)
    ]
    sweep = make_sweep(tmp_path_factory.mktemp("wide"), jobs[:17], n=40, depth=3, values=noisy)
    sweep.report.write_bytes(pages(ReportInputs.read([sweep.path]), [], [])["report.html"])
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.goto(sweep.report.as_uri())
    yield tab
    assert tab.faults == []


def test_the_contents_are_on_the_first_screen(page):
    assert page.locator("nav").bounding_box()["y"] < 200


def test_rows_keep_their_names_when_a_table_scrolls(page):
    page.click("#unfold")
    page.wait_for_selector("#jobs td.name[style]")
    tables = [box.evaluate(HIDDEN_NAMES) for box in page.locator(".scroll").all()]
    assert ["Llama-3.2-3B-Instruct", "PopQA", "0"] in [
        table["names"][:3] for table in tables if table["scrolls"]
    ]
    assert [table for table in tables if table["hidden"] or not table["names"]] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
