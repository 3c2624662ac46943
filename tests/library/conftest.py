import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import anchoring


@pytest.fixture(scope="session")
def overrides(lab):
    """A small run on the lab's questions, without its model."""
    questions = lab.root / "questions.jsonl"
    return [
        "dataset=file",
        "probe.refits=0",
        f"dataset.path={questions}",
        f"output_dir={lab.root}",
        "device=cpu",
        "wandb.mode=disabled",
        "plot.figures=[delta_p]",
        "plot.formats=[png]",
        "plot.dpi=30",
        "probe.folds=3",
        "probe.c=0.1",  # tuned on random labels, the probes would barely move
    ]


@pytest.fixture(scope="session")
def swept(lab, overrides):
    """The folder and results of a sweep on the model's files."""
    sweep = ["anchor=question,random", "layers=all,late,window", "layers.width=2"]
    results = anchoring.run(*overrides, f"model.id={lab.root / 'model'}", "name=swept", *sweep)
    return lab.root / "swept", results


@pytest.fixture
def model(lab):
    return AutoModelForCausalLM.from_pretrained(lab.root / "model")


@pytest.fixture
def tokenizer(lab):
    return AutoTokenizer.from_pretrained(lab.root / "model")
