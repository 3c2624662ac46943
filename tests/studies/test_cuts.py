"""The saved results of `tokens`, `heads`, `behaviour` and `knockout.heads`, against the literal reference."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from anchoring.errors import NotApplicable, UserError
from anchoring.job import Cut, StudyRequest
from anchoring.pipeline.answers import prompter_for
from anchoring.pipeline.runner import open_workspace
from anchoring.studies.behaviour import measure as behaviour
from anchoring.studies.heads import measure as heads
from anchoring.studies.sources import measure as sources
from anchoring.studies.tokens import measure as tokens
from tests.lm import reference
from tests.tiny import tiny_model

MODEL = tiny_model()  # 4 query heads share 2 key-value heads


@pytest.fixture(scope="module")
def probed(every_study):
    return every_study.probed()


def index_of(probed, id):
    return probed.ids(range(len(probed.examples))).index(id)


def literal_logit(probed, index, layer, **softmax):
    ids = probed.examples[index].row().ids
    features = reference.site_output(MODEL, ids, len(ids) - 1, layer, "mlp", **softmax)
    return probed.probes[layer].logits(features[None], probed.folds[[index]]).item()


def literal_p(probed, index, layer, **softmax):
    return torch.tensor(literal_logit(probed, index, layer, **softmax)).sigmoid().item()


def request_for(lab, kind, *overrides):
    return StudyRequest(kind, lab.job("probe.folds=3", *overrides).job.config)


def test_single_token_cuts_equal_the_reference(every_study, probed):
    one = probed.examples[7]
    saved = every_study.study("tokens").read().set_index("id").loc[one.question.id]
    for row in saved.query("layer in (0, 3)").itertuples():
        expected = literal_p(probed, 7, row.layer, **reference.cutting([row.position]))
        assert row.p_cut == pytest.approx(expected, abs=1e-4)
        assert row.p_clean == probed.p_clean[7, row.layer]
    tokens = saved.query("layer == 0")
    assert "".join(tokens["token"]).strip() == one.question.text
    texts = tokens.groupby("role")["token"].sum().str.strip().to_dict()
    assert texts == {
        "subject": one.question.subject,
        "property": one.question.property,
        "other": "What is the of?",
    }


@pytest.mark.parametrize("mode", ["zero", "renormalize"])
def test_heads_effects_and_real_cuts_equal_the_reference(lab, probed, mode):
    found = heads.run(
        probed, request_for(lab, "heads", f"knockout.mode={mode}", "heads.layer=2", "heads.limit=40")
    )
    examples, effects, check = (
        t.set_index("id") for t in (found.table, found.parts["effects"], found.parts["check"])
    )
    assert set(effects.index).isdisjoint(check.index)
    assert all(probed.labels[index_of(probed, id)] for id in examples.index)

    whole = (examples["logit_clean"] - examples["logit_cut"]).loc[effects.index.unique()]
    summed = effects.groupby("id")["effect"].sum()
    assert summed.mean() == pytest.approx(whole.mean(), rel=0.1)
    assert (summed - whole).abs().mean() < 0.1 * whole.abs().mean()
    means = effects.groupby(["layer", "head"])["effect"].mean() * np.sign(whole.mean())
    assert found.details["ranking"] == means.sort_values(ascending=False).index.tolist()

    id = check.index[0]
    index, cuts = index_of(probed, id), check.loc[id].set_index(["ranking", "k"])["logit_cut"]
    keys = probed.examples[index].question_tokens
    orders = {
        "attribution": found.details["ranking"],
        "random": [divmod(head, 4) for head in heads.random_ranking(12, f"0 {id}")],
    }
    assert cuts["random"].index.tolist() == [1, 2, 4, 8, 12]
    for (name, k), logit in cuts.items():
        expected = literal_logit(probed, index, 2, **reference.cutting(keys, mode, orders[name][:k]))
        assert logit == pytest.approx(expected, abs=1e-4)
    ordinary = literal_logit(probed, index, 2, **reference.cutting(keys, mode))
    assert cuts["attribution", 12] == examples.loc[id, "logit_cut"] == pytest.approx(ordinary, abs=1e-4)


def test_a_heads_effect_is_its_integrated_gradient(every_study, probed):
    result = every_study.study("heads")
    top, effects = result.note["details"]["probe_layer"], result.read("effects")
    saved = effects[effects["id"] == effects["id"].iloc[0]]
    index = index_of(probed, saved["id"].iloc[0])

    def logit(opening, head, nudge):
        def gate(layer, weights):
            for key in probed.examples[index].question_tokens:
                for own in range(4):
                    weights[own, key + 1 :, key] *= opening + nudge * ((layer, own) == head)

        return literal_logit(probed, index, top, after=gate)

    for row in saved.loc[saved["effect"].abs().nlargest(2).index].itertuples():
        head = (row.layer, row.head)
        slopes = [(logit(x, head, 0.01) - logit(x, head, -0.01)) / 0.02 for x in (np.arange(10) + 0.5) / 10]
        assert row.effect == pytest.approx(np.mean(slopes), rel=0.05)


def test_a_cell_cuts_only_its_heads_and_all_heads_are_the_ordinary_cut(lab, probed):
    every = "+".join(f"L{layer}H{head}" for layer in range(4) for head in range(4))
    ran = lab.run("name=some_heads", "probe.folds=3", f"knockout.heads=l3h2+L1H1,{every}")
    saved = {cell.heads: ran.folder.cut(cell.name).read() for cell in ran.job.cuts}
    assert saved[every]["p_cut"].to_numpy() == pytest.approx(saved[None]["p_cut"].to_numpy(), abs=1e-6)
    some = saved["L1H1+L3H2"].set_index("id").loc[probed.examples[3].question.id]
    cut = reference.cutting(probed.examples[3].question_tokens, heads=[(1, 1), (3, 2)])
    assert some["p_cut"].tolist() == pytest.approx(
        [literal_p(probed, 3, k, **cut) for k in range(4)], abs=1e-4
    )
    assert some["p_cut"].iloc[0] == some["p_clean"].iloc[0]


def test_heads_name_only_the_results_that_use_them(lab):
    asked = "studies=[knockout,sources,heads,patching,behaviour]"
    plain, *chosen = (lab.job(asked, f"knockout.heads={h}").job for h in ("all", "L1H0", "[L1H0]", "[[1,0]]"))
    assert [cell.name for cell in plain.cuts] == ["question-all-zero"]
    for job in chosen:
        assert job.name == plain.name
        assert [cell.name for cell in job.cuts] == ["question-all-zero", "question-all-zero-l1h0"]
        renamed = [
            new.kind for new, old in zip(job.studies, plain.studies, strict=True) if new.name != old.name
        ]
        assert renamed == ["behaviour"]


@pytest.mark.parametrize("value", ["3.0", "L3", "[]", "''", "L-1H0", "[3,0]"])
def test_badly_written_heads_are_refused(lab, value):
    with pytest.raises(UserError, match="L3H0\\+L5H2"):
        lab.job(f"knockout.heads={value}")


@pytest.mark.parametrize(
    "overrides", [["knockout.heads=L4H0"], ["knockout.heads=L0H4"], ["knockout.heads=L0H0", "layers=late"]]
)
def test_heads_that_the_cut_cannot_reach_are_refused(lab, overrides):
    with pytest.raises(UserError, match="heads names L"):
        Cut.of(lab.job(*overrides).job.config).check(4, 4)


@pytest.mark.parametrize(
    ("overrides", "cut"),
    [
        ((), {}),
        (
            ("knockout.mode=renormalize", "knockout.heads=L0H1+L2H3"),
            {"mode": "renormalize", "heads": [(0, 1), (2, 3)]},
        ),
    ],
)
def test_behaviour_equals_the_reference_token_for_token(lab, probed, overrides, cut):
    saved = behaviour.run(probed, request_for(lab, "behaviour", "behaviour.limit=4", *overrides)).table
    prompter = prompter_for(probed.workspace.checkpoint, probed.workspace.config.prompt)
    for index, row in enumerate(saved.itertuples()):
        one = probed.examples[index]
        softmax = reference.cutting(one.question_tokens, **cut)
        ids, _ = reference.greedy(MODEL, one.input_ids[: one.prompt_length], 16, ends=[1], **softmax)
        assert row.response_cut == prompter.decode(ids)[0]
        assert (row.response_clean, row.correct_clean) == (one.response, probed.labels[index])
        for value, options in ((row.logprob_clean, {}), (row.logprob_cut, softmax)):
            chances = reference.logprobs(MODEL, one.input_ids, **options)
            expected = sum(chances[at - 1, one.input_ids[at]].item() for at in one.answer_tokens)
            assert value == pytest.approx(expected, abs=1e-3)
        layer = int(probed.probes.best_layer[probed.folds[index]])
        assert row.logit_cut == pytest.approx(literal_logit(probed, index, layer, **softmax), abs=1e-4)
    assert saved["answer_changed"].any()


def test_a_supplied_response_and_grade_are_not_taken_for_the_models(lab, probed):
    def supplied(one, gold):
        question = replace(one.question, response="Zed", correct=True, exact_answer=("Zed",), gold=gold)
        return replace(one, question=question, response="Zed")

    examples = [supplied(one, gold) for one, gold in zip(probed.examples, [("Nowhere",), ()], strict=False)]
    saved = behaviour.run(replace(probed, examples=examples), request_for(lab, "behaviour")).table
    assert saved["response_clean"].tolist() == [one.response for one in probed.examples[:2]]
    assert saved["correct_clean"].isna().tolist() == [False, True]
    assert not saved["correct_clean"][0]


@pytest.mark.parametrize("override", ["anchor=answer", "layers=window"])
def test_behaviour_says_when_a_cut_cannot_generate(lab, probed, override):
    with pytest.raises(NotApplicable, match=override):
        behaviour.run(probed, request_for(lab, "behaviour", override))


def test_in_bfloat16_rounding_is_not_an_effect(lab):
    """With every token exact, the random anchor cuts nothing."""
    probed = lab.job("name=bf16_cuts", "model.dtype=bfloat16", "probe.folds=3", "probe.c=0.1").probed()
    examples = [replace(one, whole_question_tokens=one.question_tokens) for one in probed.examples[:12]]
    few = replace(probed, examples=examples, labels=probed.labels[:12])
    saved = behaviour.run(few, request_for(lab, "behaviour", "anchor=random")).table
    for name in ("logit", "logprob", "response"):
        assert saved[f"{name}_clean"].equals(saved[f"{name}_cut"])
    uncut = replace(few, examples=[replace(one, question_tokens=()) for one in examples])
    found = heads.run(uncut, request_for(lab, "heads", "heads.answers=all"))
    assert (found.parts["effects"]["effect"] == 0).all()
    assert found.parts["check"].groupby("id")["logit_cut"].nunique().eq(1).all()


@pytest.mark.parametrize(
    ("study", "part", "columns"),
    [
        (sources, "", ["logit", "kind", "answer", "question", "match"]),
        (tokens, "", ["p_clean", "p_cut"]),
        (heads, "effects", ["effect"]),
        (behaviour, "", ["logit_cut", "logprob_clean", "logprob_cut"]),
    ],
)
def test_bfloat16_gives_nearly_the_values_of_float32_with_the_same_probes(lab, probed, study, part, columns):
    kind, rounding = (
        study.__name__.split(".")[-2],
        lab.job("model.dtype=bfloat16", "prompt.max_new_tokens=1"),
    )
    request = request_for(lab, kind, f"{kind}.limit=6")
    low = replace(probed, workspace=open_workspace(rounding.job, rounding.folder, lambda *_: None))
    exact, rounded = (
        (found.parts[part] if part else found.table)[columns]
        for found in (study.run(probed, request), study.run(low, request))
    )
    error = (rounded - exact).abs().mean()
    assert ((error > 0) & (error < 0.15 * exact.std())).all()


@pytest.mark.parametrize(("kind", "limit"), [("sources", 64), ("tokens", 10), ("heads", 8), ("behaviour", 8)])
def test_a_study_keeps_to_its_limit_and_counts_the_rest(every_study, probed, kind, limit):
    result = every_study.study(kind)
    assert result.read()["id"].nunique() == limit
    assert sum(result.note["details"]["left_out"].values()) == len(probed.examples) - limit
