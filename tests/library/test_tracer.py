import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from anchoring import Question, Tracer, UserError
from anchoring.lm.engine.edits import Knockout
from tests.tiny import tiny_model

NEW = "What is the capital of Nowhereland?"


@pytest.fixture(scope="module")
def tracer(swept):
    return Tracer.load(swept[0])


@pytest.fixture(scope="module")
def own(swept):
    """The job's examples of fold 1."""
    return swept[1].examples().query("fold == 1")


@pytest.mark.parametrize(
    ("anchor", "layers", "option", "with_responses"),
    [
        ("question", "all", None, False),
        ("random", "late", "late", True),
        ("question", "window", {"name": "window", "width": 2}, True),
    ],
)
def test_a_fold_gives_the_saved_probabilities(swept, tracer, own, anchor, layers, option, with_responses):
    table = tracer.trace(own.question, own.response if with_responses else None, anchor, 1, layers=option)
    saved = swept[1].per_example().query("anchor == @anchor and layers == @layers")
    saved = own[["id", "question", "response"]].merge(saved, on="id")
    both = table.merge(saved, on=["question", "response", "layer"], suffixes=("", "_saved"))
    assert len(both) == len(table) == 4 * len(own) > 0
    np.testing.assert_allclose(both[["p_clean", "p_cut"]], both[["p_clean_saved", "p_cut_saved"]], atol=1e-4)
    assert table.delta_p.abs().max() > 1


def test_delta_p_is_the_reports(tracer, own):
    both = own.merge(tracer.trace(own.question, fold=1), on=["question", "layer"])
    assert len(both) == len(own)
    np.testing.assert_allclose(both.delta_p_x, both.delta_p_y, atol=1e-2)


def test_the_folds_logits_are_averaged(tracer):
    p = [torch.tensor(tracer.trace(NEW, "Kalomi", fold=fold).p_cut.tolist()) for fold in (0, 1, 2, None)]
    torch.testing.assert_close(torch.stack(p[:3]).logit().mean(dim=0).sigmoid(), p[3])


def test_questions_that_the_probes_saw_bring_a_warning(tracer, own, caplog):
    tracer.trace(own.question[:2], own.response[:2], fold=1)
    assert not caplog.text
    tracer.trace(own.question[:2], own.response[:2])
    assert re.search("fitted on 2 .*fold=", caplog.text)


def test_a_given_response_is_read_as_the_plain_model_reads_it(swept, tracer, model, tokenizer):
    tokens = tracer.tokens(NEW, "Kalomi.")
    text = "".join(tokens.token[1:])
    assert text.endswith(f"Q: {NEW}\nA: Kalomi.")
    assert "".join(tokens.token[tokens.exact_answer]) == " Kalomi"
    seen = []
    for layer in model.model.layers:
        layer.mlp.register_forward_hook(lambda _, __, output: seen.append(output[0, tokens.read.idxmax()]))
    with torch.no_grad():
        model(**tokenizer(text, return_tensors="pt"))
    torch.testing.assert_close(tracer.activations(NEW, "Kalomi.")[0], torch.stack(seen), atol=1e-4, rtol=1e-4)

    probes = load_file(next(swept[0].glob("jobs/*/probes.safetensors")))
    expected = ((torch.stack(seen) * probes["weight"][2]).sum(dim=1) + probes["bias"][2]).sigmoid()
    np.testing.assert_allclose(tracer.trace(NEW, "Kalomi.", fold=2).p_clean, expected, atol=1e-4)


def test_heads_and_edits_reach_the_model(tracer):
    def p_cut(**options):
        return tracer.trace(NEW, "Kalomi", **options).p_cut

    late = p_cut(layers=range(2, 4), mode="renormalize")
    np.testing.assert_allclose(p_cut(edit=Knockout(range(2, 4), "renormalize")), late, atol=1e-5)
    every_head = [(layer, head) for layer in (2, 3) for head in range(4)]
    np.testing.assert_allclose(p_cut(heads=every_head, mode="renormalize"), late, atol=1e-5)
    assert not np.allclose(p_cut(heads=every_head[:1], mode="renormalize"), late, atol=1e-4)
    clean, cut = (tracer.activations(NEW, "Kalomi", edit=edit)[0] for edit in (None, Knockout(range(2, 4))))
    assert ((clean - cut).abs().amax(dim=1) > 1e-3).tolist() == [False, False, True, True]


def test_untraceable_questions_are_kept_with_the_reason(tracer):
    named = Question("", NEW, subject="Nowhereland")
    cases = [
        (named, "", "empty response"),
        (named, "Kalomi", ""),
        (NEW, "Kalomi", "no subject"),
        (named, "I don't know", "refusal"),
        (named, "Kalomi\nRute", ""),
        (named, "Kalomi</s>", "special token in the response"),
        (named, "Kalomi " * 3000, "longer than the model's context"),
    ]
    questions, responses, reasons = zip(*cases, strict=True)
    table = tracer.trace(questions, responses, anchor="subject")
    assert table.dropped.fillna("").tolist() == np.repeat(reasons, 4).tolist()
    assert table.delta_p.isna().equals(table.dropped.notna())
    assert set(table.anchor_text.dropna()) == {"Nowhereland"}
    assert tracer.activations([NEW, NEW], ["", "Kalomi"]).isnan().flatten(1).all(1).tolist() == [True, False]
    assert tracer.trace(NEW, "").p_clean.isna().all()


def test_the_figure_draws_the_trace(tracer):
    table, (left, right) = tracer.trace(NEW, "$5", layers="late"), tracer.plot(NEW, "$5", layers="late").axes
    np.testing.assert_allclose([line.get_ydata() for line in left.lines[1:]], table[["p_clean", "p_cut"]].T)
    np.testing.assert_allclose(right.lines[1].get_ydata(), table.delta_p)


def test_only_a_model_that_differs_brings_a_warning(swept, model, tokenizer, caplog):
    Tracer.load(swept[0], model)
    assert not caplog.text
    model.model.layers[1].mlp.up_proj.weight.data *= 1.1
    Tracer.load(swept[0], model, tokenizer)
    assert re.search("differs.*weights", caplog.text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"questions": []}, "at least one"),
        ({"questions": 3}, "got int"),
        ({"questions": pd.DataFrame({"question": [NEW]})}, "got DataFrame"),
        ({"questions": [NEW, None]}, r"questions\[1\]"),
        ({"responses": ["a", "b"]}, "1 question.*2 responses"),
        ({"anchor": "nothing"}, "nothing.*whole_question"),
        ({"fold": 3}, "folds 0 to 2"),
        ({"fold": "1"}, "whole number"),
        ({"layers": [1, 3]}, "a range"),
        ({"layers": range(9)}, "4 layers"),
        ({"layers": "last"}, "late"),
        ({"heads": [1, 2]}, "pairs"),
        ({"heads": [(1, 9)]}, "head"),
        ({"heads": [(9, 1)]}, "layer"),
        ({"mode": "mask"}, "renormalize"),
        ({"edit": "knockout"}, "edit=.*Knockout"),
        ({"edit": Knockout(range(2)), "layers": "late"}, "layers=.*edit="),
    ],
)
def test_a_wrong_argument_to_trace_is_explained(tracer, arguments, message):
    with pytest.raises(UserError, match=message):
        tracer.trace(**{"questions": NEW, "responses": "Kalomi"} | arguments)


def test_a_wrong_argument_to_load_is_explained(swept, tokenizer, tmp_path):
    for arguments, message in [
        ({"path": swept[1]}, "got Results"),
        ({"path": tmp_path}, "fitted probes.*finished run"),
        ({"job": "other"}, "job=.*model-questions"),
        ({"device": "gpu"}, "gpu.*cuda"),
        ({"model": tokenizer}, "loaded transformers model"),
        ({"tokenizer": tokenizer}, "tokenizer=.*model="),
        ({"model": tiny_model(num_hidden_layers=5)}, "4 layers of width 32.* 5 of width 32"),
        ({"model": tiny_model(hidden_size=16)}, "4 of width 16"),
    ]:
        with pytest.raises(UserError, match=message):
            Tracer.load(**{"path": swept[0]} | arguments)


def test_the_manuals_code_runs(lab, swept, overrides, monkeypatch, tmp_path):
    blocks = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text(), re.S
    )
    assert len([line for line in blocks[0].splitlines() if line]) <= 10
    code = "\n".join(blocks).replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(lab.root / "model"))
    code = code.replace(
        '"dataset.limit=500"', f"*{[*overrides, 'output_dir=outputs', f'cache_dir={lab.root}/.cache']}"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {}
    exec(code, names)
    assert names["table"].groupby("question").delta_p.count().tolist() == [4, 4, 4]
    assert names["steered"].delta_p.abs().max() > 0
    assert (tmp_path / "curve.pdf").stat().st_size
