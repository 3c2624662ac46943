"""`examples.html` and the report's links, in Chromium. `synthetic.planted` gives the probabilities."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from anchoring.report.inputs import ReportInputs
from anchoring.report.page import browser
from anchoring.report.page.render import pages
from anchoring.store.io import read_table, write_table
from tests.report.sections.planted import save_studies
from tests.report.synthetic import fail, make_job, make_sweep, register, save_answers

MARKUP = "</script><script>alert(1)</script><!-- <img src=absent.png onerror=alert(2)> &amp; \"'\u2028"
QUESTION = f"😀 Is Zürich {MARKUP}?"
SPELLINGS = {
    **{"Łódź": "Lodz", "Diyarbakır": "Diyarbakir", "Xi’an": "Xi'an", "İzmir": "izmir", "Tromsø": "TROMSO"},
    **{"Gießen": "Giessen", "Hawaiʻi": "Hawaii", "Aix–en–Provence": "aix-en", "Dun'o": "Dun’o"},
}
N, DEPTH = 120, 6
JOB = make_job("A <i>model</i>", studies=["knockout", "sources", "tokens"])
STOPPED, FAILED = make_job("Stopped"), make_job("Unstarted")


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    sweep = make_sweep(tmp_path_factory.mktemp("pages") / "my sweep #1", [JOB], n=N, depth=DEPTH)
    examples = read_table(path := sweep.job(JOB.name).examples)
    examples.loc[8, ["question", "response"]] = QUESTION, f"Quuxland {MARKUP}"
    examples.loc[10 : 9 + len(SPELLINGS), "question"] = [f"Where is the town of {one}?" for one in SPELLINGS]
    examples.loc[9, "response"] = "Quuxland 😀 has ZORBVILLE."
    examples["question_chars"] = [[[5, 11]] if at == 8 else [[12, 21]] for at in range(len(examples))]
    write_table(path, examples)
    index = np.arange(60)
    ids, right = [f"q{i}" for i in index], index % 4 == 0
    parts = {"kind": -1.0, "answer": index / 10 + 0.01, "question": 0.0}
    sources = [
        {"id": ids, "layer": k, "logit": -0.99 + index / 10 + k * right, "match": 1.0 * k * right} | parts
        for k in range(DEPTH)
    ]
    tokens = [
        {"id": ids, "layer": k, "position": at, "token": text, "role": role, "p_clean": 0.9}
        | {"p_cut": 0.9 - at * k * index / 1000}
        for k in range(DEPTH)
        for at, text, role in ((2, "<b>", "subject"), (1, "Is", "other"))
    ]
    saved = {"sources": sources, "tokens": tokens}
    save_studies(sweep, JOB, {kind: {"": pd.concat(map(pd.DataFrame, own))} for kind, own in saved.items()})
    register(sweep.path, [STOPPED, FAILED])
    save_answers(sweep, STOPPED, n=8)
    fail(sweep, FAILED, MARKUP)
    return sweep


@pytest.fixture(scope="module")
def sources(sweep):
    return ReportInputs.read([sweep.path])


@pytest.fixture(scope="module")
def written(sweep, sources):
    for name, content in pages(sources, [], sources.missing()).items():
        (sweep.path / name).write_bytes(content)
    return sweep


@pytest.fixture
def page(tab, written):
    """The page as it opens. Whatever a test does, nothing may go wrong and no other file may be asked for."""
    tab.goto(written.examples.as_uri())
    yield tab
    assert tab.faults == []
    assert {url.partition("#")[0] for url in tab.requests} <= {
        written.examples.as_uri(),
        written.report.as_uri(),
    }


def cells(page, rows):
    return page.eval_on_selector_all(rows, "rows => rows.map(row => [...row.cells].map(c => c.textContent))")


def count(page):
    return int(page.text_content("#count").split()[0])


def test_filters_and_sorting_follow_the_planted_values(page):
    assert page.text_content("#count") == "123 of 123 examples"
    page.click("#next")
    assert len(cells(page, "#rows tbody tr")) == 23
    page.select_option("#pathway", "Q-Anchored")
    assert count(page) == 36
    page.select_option("#grade", "wrong")
    assert [row[2:7] for row in cells(page, "#rows tbody tr")] == [
        ["wrong", "wrong", "0.200", "−50.0", "Q-Anchored"]
    ] * 6
    page.click("#clear")
    page.select_option("#verdict", "right")
    assert count(page) == 30
    page.select_option(
        "#filter-sources", "Their match"
    )  # 4 at the best layer, and the answer's i / 10 passes it
    assert count(page) == 10
    page.click("#clear")
    page.fill("#low", "-60")
    page.fill("#high", "-1")
    assert count(page) == 6
    page.select_option("#cut", "random control")
    assert {row[5] for row in cells(page, "#rows tbody tr")} == {"−5.0"}
    page.click("#clear")
    for first in ("−80.0", "+2.0"):
        page.click("#rows th >> text=ΔP")
        assert cells(page, "#rows tbody tr")[0][5] == first
    page.keyboard.press("ArrowDown")
    assert page.url.endswith("id=q3")
    page.fill("#search", "no such words")
    assert (count(page), page.text_content("#detail")) == (0, "No example matches.")


def test_an_example_shows_its_text_as_text_with_its_cuts_sources_and_tokens(page):
    page.fill("#search", "ZURICH quuxland")
    assert count(page) == 1
    assert page.locator("#detail dd").all_text_contents() == [
        QUESTION,
        f"Quuxland {MARKUP}",
        "Quuxland",
        "q8",
    ]
    assert page.locator("#detail dd mark").all_text_contents() == ["Zürich", "Quuxland"]
    assert cells(page, "#cuts tbody tr") == [
        ["clean", "", "0.90", "", ""],
        ["question tokens cut", "2", "0.10", "−80.0", "flips"],
        ["random control", "2", "0.85", "−5.0", "holds"],
    ]
    by_layer = page.locator("#cuts-chart title").all_text_contents()
    assert [re.search(r"tokens cut: (\S+)", one)[1] for one in by_layer] == ["0.60", "0.90", "0.90"] + [
        "0.10"
    ] * 3
    assert cells(page, "#sources tbody tr") == [
        ["Kind of question", "−1.0"],
        ["Answer alone", "+0.8"],
        ["Question alone", "0.0"],
        ["Their match (main)", "+4.0"],
        ["Their sum: the logit", "+3.8"],
    ]
    assert cells(page, "#tokens tbody tr") == [["Is", "", "−3"], ["<b>", "", "−6"]]
    assert page.locator("img, b, i").count() == 0

    page.fill("#search", "")
    page.click("#rows tr[data-at='61']")
    assert page.text_content("#detail").count("The study did not include this example.") == 2
    page.evaluate("location.hash = 'id=q121'")
    page.wait_for_selector("#story:has-text('left out of the curves: refusal')")


def test_a_response_marks_its_copies_of_the_questions_words(page):
    page.fill("#search", "has zorbville.")
    assert page.text_content("#detail dd >> nth=1") == "Quuxland 😀 has ZORBVILLE."
    assert page.locator("#detail dd .copy").all_text_contents() == ["ZORBVILLE"]
    assert "copies of the question" in page.text_content("#story")


def test_a_search_finds_a_name_as_it_is_typed_on_any_keyboard(page):
    for written, typed in SPELLINGS.items():
        page.fill("#search", typed)
        assert [row[0] for row in cells(page, "#rows tbody tr")] == [f"Where is the town of {written}?"]


@pytest.mark.parametrize("place", ["id=q999", "job=gone&id=q999", "job=q999&id=q3", "cut=q999&id=q3"])
def test_an_address_of_something_that_is_not_here_says_so_and_is_kept(page, written, place):
    page.goto(address := f"{written.examples.as_uri()}#{place}")
    for _ in ("followed as a link", "opened afresh"):
        assert "not here" in page.text_content("#detail [role=alert]")
        assert ("gone" if "gone" in place else "q999") in page.text_content("#detail")
        assert (page.url, page.locator("#story, [aria-selected=true]").count()) == (address, 0)
        page.reload()
    page.click("#rows tr[data-at='2']")
    assert page.url.endswith("id=q2")


def test_filters_and_order_survive_a_reload_and_going_back(page):
    def shown():
        fields = page.eval_on_selector_all("select, input", "fields => fields.map(field => field.value)")
        order = page.get_attribute("th:has-text('Question')", "aria-sort")
        return fields, order, cells(page, "#rows tbody tr"), page.text_content("#detail"), page.url

    page.fill("#search", "zorbville & ?=#")
    page.reload()
    assert (page.input_value("#search"), count(page)) == ("zorbville & ?=#", 0)
    page.fill("#search", "zorbville 1")
    page.select_option("#grade", "wrong")
    page.select_option("#filter-sources", "Kind of question")
    page.fill("#low", "-5.5")
    page.dblclick("#rows th >> text=Question")
    page.click("#rows tbody tr >> nth=2")
    chosen = page.text_content("#detail dl")
    page.select_option("#cut", "random control")
    before = shown()
    assert (before[1], page.text_content("#detail dl")) == ("descending", chosen)
    page.reload()
    assert shown() == before
    page.click("text=Back to the report")
    page.go_back()
    page.wait_for_selector("#story")
    assert shown() == before


def test_the_keyboard_keeps_its_page_and_its_focus(page):
    page.press("#next", "Enter")
    assert page.evaluate("document.activeElement.id") == "previous"  # this is the last page
    page.keyboard.press("ArrowDown")
    assert (page.text_content("#page"), page.url.rpartition("=")[2]) == ("Page 2 of 2", "q101")
    page.focus("#rows th >> text=ΔP")
    for order in ("ascending", "descending"):
        page.keyboard.press("Enter")
        assert page.evaluate("document.activeElement.parentElement.ariaSort") == order


def test_every_column_fits_a_laptops_screen(page):
    for width in (1024, 1160, 1366, 1280):
        page.set_viewport_size({"width": width, "height": 720})
        for part in ("html", "#rows", "#detail"):
            assert page.eval_on_selector(part, "box => box.scrollWidth <= box.clientWidth"), (width, part)
    assert "Below zero, the cut weakens" in page.text_content("#detail")


def test_jobs_that_did_not_finish_are_shown_or_named_on_both_pages(page):
    assert "Unstarted on PopQA: </script>" in page.text_content("#absent")
    page.select_option("#job", STOPPED.name)
    assert count(page) == 11
    assert "No probe's score is saved" in page.text_content("#story")
    page.click("text=Back to the report")
    assert "Unstarted on PopQA: </script>" in page.inner_text(".missing")
    assert page.locator("img, b, i").count() == 0
    evidence = page.locator("#evidence-1-1-1")
    assert not evidence.is_visible()
    page.click("#claims button >> nth=0")
    assert "Right − wrong logit" in evidence.inner_text()
    assert evidence.is_visible()
    page.keyboard.press("Escape")
    assert not page.is_visible("#jobs table >> nth=0")
    page.click("nav >> text=Jobs")
    assert page.is_visible("#jobs table >> nth=0")
    page.click("text=Browse the examples")
    page.wait_for_selector("#story")


def test_a_job_too_large_for_its_share_shows_a_sample_and_says_so(tab, sources, tmp_path, monkeypatch):
    monkeypatch.setattr(browser, "MOST_BYTES", 2 * 9000)
    html = browser.examples_page(sources)
    data = re.search(r'class="job">(.*?)</script>', html, re.DOTALL)[1]
    ids = json.loads(data)["id"]
    assert 7000 < len(data.encode()) <= 9000
    assert ids != [f"q{i}" for i in range(len(ids))]
    (path := tmp_path / "examples.html").write_text(html, "utf-8")
    chosen = next(int(one[1:]) for one in ids[3:] if int(one[1:]) % 4 == 0)
    requests = len(tab.requests)
    tab.goto(f"{path.as_uri()}#id=q{chosen}")
    assert tab.requests[requests:] == [path.as_uri()]
    del tab.requests[requests:]
    assert tab.text_content("#cap") == f"The page holds a random {len(ids)} of this job's 123 examples."
    assert cells(tab, "#cuts tbody tr")[1][2:] == ["0.10", "−80.0", "flips"]
    assert cells(tab, "#sources tbody tr")[1][1] == f"+{chosen / 10:.1f}"
