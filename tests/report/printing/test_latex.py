"""`tables/*.tex` hold the tables' numbers, and pdflatex compiles them."""

import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from anchoring.config import PlotConfig
from anchoring.report import words
from anchoring.report.latex import Cell, Table, escape, latex_files, source
from anchoring.report.plots.view import View
from anchoring.report.tables.catalogue import JOB, Tables

MODEL = "SmolLM2-135M-Instruct"
AWKWARD = r'[a]*_b & 5% #1 $x^2$ {y} ~ \undefined <|> "é ß ą 中 λ--!`'


@pytest.fixture(scope="module")
def tables(reference):
    return reference.tables


@pytest.fixture(scope="module")
def latex(reference):
    def written(tables, **options):
        files = latex_files(View.of(tables, PlotConfig(**options)), reference.labelled["claims"])
        return {name.removeprefix("tables/"): data.decode() for name, data in files.items()}

    return written


def cells_of(text):
    """The cells of each line of a table, by its first."""
    lines = [line.split(r" \\")[0].split(" & ") for line in text.splitlines() if " & " in line]
    return {first: rest for first, *rest in lines}


def test_the_best_detector_of_each_column_is_bold(tables, latex):
    datasets = ("NQ", "PopQA")
    cells = cells_of(latex(tables, models=(MODEL,), datasets=datasets)["detectors.tex"])
    assert cells["Detector"] == list(datasets)
    for place, dataset in enumerate(datasets):
        rows = tables["detectors"].query(f"model == @MODEL and dataset == '{dataset}'").dropna(subset="auc")
        for name, auc in zip(rows["detector"], rows["auc"].round(1), strict=True):
            expected = rf"\textbf{{\boldmath {auc}}}" if auc == rows["auc"].round(1).max() else str(auc)
            assert cells[escape(words.detector(name))][place] == expected


def test_pathways_and_claims_have_the_tables_values(reference, tables, latex):
    options = {"models": (MODEL,), "datasets": ("PopQA",)}
    files, with_intervals = latex(tables, **options), latex(tables, **options, tex_intervals=True)
    rows = tables["pathways"].query("model == @MODEL and dataset == 'PopQA' and pathway == 'Q-Anchored'")
    for row, text in zip(rows.itertuples(), files["pathways.tex"].split(r"\emph")[1:], strict=True):
        assert text.lower().startswith("{" + words.anchor(row.anchor))
        assert cells_of(text)[r"$\Delta$P, Q-Anchored"] == [f"{row.delta_p:.1f}".replace("-", "$-$")]
        interval = f"{row.delta_p_low:.1f}, {row.delta_p_high:.1f}]".replace("-", "$-$")
        assert (interval in files["pathways.tex"], interval in with_intervals["pathways.tex"]) == (
            False,
            True,
        )
    claims = reference.labelled["claims"].query("model == @MODEL and dataset == 'PopQA'")
    cells = cells_of(files["claims.tex"])
    for pair, cell in (
        (["supported", "supported"], r"\textbf{\boldmath yes / yes}"),
        (["supported", "inconclusive"], "yes / ?"),
    ):
        expected = set(map(escape, claims["claim"][claims[["as_stated", "verdict"]].eq(pair).all(axis=1)]))
        assert expected
        assert {claim for claim, own in cells.items() if own == [cell]} == expected


def test_text_stays_text():
    assert escape(r"a_b & \input{x} 5%") == r"a\_b \& {\textbackslash}input\{x\} 5\%"
    assert escape("é\nΔ−中--") == r"\'e $\Delta$$-${[}U+4E2D]-{}-"


def test_the_tables_compile_and_fit_the_page(tables, latex, tmp_path):
    if not shutil.which("pdflatex") and os.environ.get("ANCHORING_REQUIRE_TOOLS") != "1":
        pytest.skip("pdflatex is not installed")

    def renamed(entry):
        names = {"model": {MODEL: AWKWARD}, "dataset": {"NQ": "[N_Q]"}}
        return {
            key: names[key].get(value, value) if key in names else value
            for key, value in entry.settings.items()
        }

    entries = [replace(e, settings=renamed(e)) if e.kind == JOB else e for e in tables.entries.values()]
    awkward = Tables(entries, tables.frames, tables.swept)
    rows = [("", f"[{AWKWARD[:at]}") for at in range(len(AWKWARD))]
    columns = [
        (f"Model {model}", f"Set {dataset}") for model in range(3) for dataset in range(30 if model else 4)
    ]
    cells = {(row, column): Cell("−12.3") for row in rows for column in columns}
    large = source(Table("large", AWKWARD, "", rows, columns, cells))
    assert large.count("$-$12.3") == len(cells)
    texts = [*latex(awkward).values(), *latex(awkward, tex_intervals=True).values(), large]
    assert len(texts) >= 7
    texts += [escape(chr(code)) + r"\par" for code in (*range(33, 0x450), *range(0x2010, 0x2030))]
    preamble = (
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\textwidth=16cm\textheight=24cm"
    )
    (tmp_path / "paper.tex").write_text(
        "\n".join([preamble, r"\begin{document}Text", *texts, r"\end{document}"])
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:]
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert [fault for fault in ("Overfull", "Float too large", "Missing character") if fault in log] == []
