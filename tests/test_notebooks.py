from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.report.synthetic import make_job, noisy, register, save_job
from tests.tiny import save_tiny, write_questions

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def run(name, **parameters):
    """Each cell's outputs, with `parameters` set after the notebook's own."""
    notebook = nbformat.read(NOTEBOOKS / name, as_version=4)
    cell = next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    cell.source += "".join(f"\n{key} = {value!r}" for key, value in parameters.items())
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": NOTEBOOKS}}).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def pictures(outputs):
    return sum("image/png" in output.get("data", ()) for output in outputs)


def test_results_are_redrawn_and_compared(tmp_path):
    job = make_job("Another-model", "cities")
    save_job(register(tmp_path, [job]), job, 200, 6, values=noisy)
    outputs = run("1_results.ipynb", SECOND=str(tmp_path))
    assert pictures(outputs) == 3
    assert "Another-model" in str(outputs)


def test_one_question_is_followed_to_its_pathway(tmp_path):
    questions = write_questions(tmp_path / "questions.jsonl", save_tiny(tmp_path / "model"))
    overrides = [
        f"model.id={tmp_path / 'model'}",
        "dataset=file",
        "probe.refits=0",
        f"dataset.path={questions}",
    ]
    outputs = run("2_one_question.ipynb", OUTPUTS=str(tmp_path), OVERRIDES=overrides)
    assert pictures(outputs) == 1
    assert "exact_answer" in str(outputs)
    assert "-Anchored, with ΔP" in outputs[-1].text
