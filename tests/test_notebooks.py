import ast
from pathlib import Path

import nbformat
from matplotlib.figure import Figure
from nbclient import NotebookClient

from tests.report.synthetic import make_job, noisy, register, save_job

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def read(name, **parameters):
    """The notebook, with `parameters` set after its own."""
    notebook = nbformat.read(NOTEBOOKS / name, as_version=4)
    cell = next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    cell.source += "".join(f"\n{key} = {value!r}" for key, value in parameters.items())
    return notebook


def values_of_cells(notebook):
    """Run the cells in this process, which has imported torch already. Yields what a kernel would show."""
    names = {}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            code = ast.parse(cell.source.replace("%matplotlib inline", ""))
            shown = code.body.pop().value if isinstance(code.body[-1], ast.Expr) else ast.Constant(None)
            exec(ast.unparse(code), names)
            yield eval(ast.unparse(shown), names)


def test_results_are_redrawn_and_compared(tmp_path):
    job = make_job("Another-model", "cities")
    save_job(register(tmp_path, [job]), job, 200, 6, values=noisy)
    notebook = read("1_results.ipynb", SECOND=str(tmp_path))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": NOTEBOOKS}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 3
    assert "Another-model" in str(outputs)


def test_one_question_is_followed_to_its_pathway(lab, tmp_path, capsys):
    overrides = [
        *(f"model.id={lab.root / 'model'}", "dataset=file", f"dataset.path={lab.root / 'questions.jsonl'}"),
        *("studies=[knockout]", "probe.refits=0", "probe.folds=3", "plot.figures=[delta_p]", "plot.dpi=30"),
    ]
    shown = list(values_of_cells(read("2_one_question.ipynb", OUTPUTS=str(tmp_path), OVERRIDES=overrides)))
    assert sum(isinstance(value, Figure) for value in shown) == 1
    assert any("exact_answer" in getattr(value, "columns", ()) for value in shown)
    assert "-Anchored, with ΔP" in capsys.readouterr().out
