"""A report of 17 jobs on a laptop's screen, in Chromium."""

from dataclasses import replace
from itertools import product

import pytest

from anchoring.report.inputs import ReportInputs
from anchoring.report.page.render import pages
from anchoring.report.tables.catalogue import Tables
from anchoring.report.tables.merge import merge
from tests.report.synthetic import make_sweep, noisy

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
    const names = cells.map((cell) => cell.textContent);
    return { scrolls: box.scrollLeft > 0, names, hidden: hidden.length };
}"""


def as_many_jobs(inputs):
    """The results of one job, under the names of 17. Tabulating each would take far longer."""
    one, parts = inputs.tables, []
    (name,) = one.jobs
    for at, labels in enumerate([*product(MODELS, ("PopQA", "TriviaQA", "HotpotQA"), (0, 1))][:17]):
        settings = one.jobs[name].settings | dict(zip(("model", "dataset", "seed"), labels, strict=True))
        entries = one.entries | {(name, ""): replace(one.jobs[name], settings=settings)}
        parts.append(Tables(entries.values(), one.frames, []).renamed({name: f"job-{at}"}))
    return replace(inputs, tables=merge(parts), copies={})


@pytest.fixture(scope="module")
def page(tab, tmp_path_factory):
    sweep = make_sweep(tmp_path_factory.mktemp("wide"), n=60, depth=3, values=noisy)
    sweep.report.write_bytes(pages(as_many_jobs(ReportInputs.read([sweep.path])), [], [])["report.html"])
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.goto(sweep.report.as_uri())
    yield tab
    assert tab.faults == []


def test_the_contents_are_on_the_first_screen(page):
    assert page.locator("nav").bounding_box()["y"] < 200


def test_rows_keep_their_names_when_a_table_scrolls(page):
    page.click("#unfold")
    page.wait_for_selector("#jobs td.pinned")
    tables = [box.evaluate(HIDDEN_NAMES) for box in page.locator(".scroll").all()]
    assert ["Llama-3.2-3B-Instruct", "PopQA", "0"] in [
        table["names"][:3] for table in tables if table["scrolls"]
    ]
    assert [table for table in tables if table["hidden"] or not table["names"]] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
