import json
import shutil

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from anchoring.config import PromptConfig
from anchoring.data.questions import Question
from anchoring.errors import UserError
from anchoring.lm.loading.checkpoint import Checkpoint
from anchoring.lm.prompting.prompts import Prompter
from anchoring.pipeline import answers, probed
from anchoring.pipeline.examples import make_example
from anchoring.pipeline.job_files import read_probes
from anchoring.pipeline.runner import run_job
from anchoring.store.keys import value_key
from anchoring.text.question_spans import question_spans
from tests.lm import reference
from tests.tiny import tiny_model, tiny_tokenizer

ANCHORS = "anchor=question,answer,random,subject,property,whole_question"


def usable(ran):
    return ran.examples[ran.examples.dropped.isna()]


def assert_saved_files_give_the_effect(ran, cell, keys, layers=lambda layer: None):
    """From examples.parquet and probes.safetensors alone, through the literal reference."""
    model, probes, site = tiny_model(), load_file(ran.folder.probes), ran.job.config.probe.site
    effects = ran.folder.cut(cell).read().set_index(["id", "layer"])
    for example in usable(ran).iloc[[0, 57, -1]].itertuples():
        for layer in range(4):
            for column, cut in (("p_clean", []), ("p_cut", keys(example))):
                where = (
                    example.input_ids,
                    example.read_token,
                    cut,
                    layer,
                    site,
                    cell.split("-")[-1],
                    layers(layer),
                )
                logit = probes["weight"][example.fold, layer] @ reference.knockout(model, *where)
                expected = (logit + probes["bias"][example.fold, layer]).sigmoid().item()
                assert effects.loc[(example.id, layer), column] == pytest.approx(expected, abs=1e-4)


@pytest.fixture(scope="module")
def anchors(lab):
    return lab.run(ANCHORS, "probe.c=1", "name=anchors")


@pytest.mark.parametrize("anchor", ["question", "answer", "subject", "property", "whole_question"])
def test_each_anchor_cuts_its_tokens(anchors, anchor):
    assert_saved_files_give_the_effect(
        anchors, f"{anchor}-all-zero", lambda one: getattr(one, f"{anchor}_tokens")
    )


@pytest.mark.parametrize(
    ("overrides", "cell", "layers"),
    [
        (["layers=late", "knockout.mode=renormalize"], "question-late-renormalize", lambda k: [2, 3]),
        (["layers=early", "probe.site=attention", "probe.token=final"], "question-early-zero", lambda k: [0]),
        (["layers=late", "layers.start=1", "layers.stop=3"], "question-1-3-zero", lambda k: [1, 2]),
        (
            ["layers=window", "layers.width=2", "probe.site=residual"],
            "question-window2-zero",
            lambda k: [k - 1, k],
        ),
        (["layers=middle", "probe.token=before_answer"], "question-middle-zero", lambda k: [1]),
    ],
)
def test_layers_modes_sites_and_tokens(lab, overrides, cell, layers):
    ran = lab.run(*overrides, "probe.c=1")
    assert_saved_files_give_the_effect(ran, cell, lambda one: one.question_tokens, layers)
    for one in usable(ran).itertuples():
        places = {"final": len(one.input_ids) - 1, "before_answer": one.answer_tokens[0] - 1}
        assert one.read_token == places.get(ran.job.config.probe.token, one.answer_tokens[-1])


def test_exact_tokens_spell_the_subject_and_property(anchors):
    tokenizer = tiny_tokenizer()
    for one in anchors.examples.itertuples():
        assert tokenizer.decode(one.input_ids[one.question_tokens]).split() == [one.property, one.subject]
        assert tokenizer.decode(one.input_ids[one.whole_question_tokens]).strip() == one.question
        assert all(at >= one.prompt_length for at in one.answer_tokens)


def test_the_control_cuts_as_many_other_tokens(anchors):
    effects = anchors.folder.cut("random-all-zero").read().groupby("id").first()
    examples = anchors.probed().examples
    for one in examples:
        cut = one.anchor_tokens("random", 0)
        assert set(cut) <= set(one.whole_question_tokens) - set(one.question_tokens)
        assert (
            len(cut) == min(len(one.question_tokens), len(one.other_tokens)) == effects.n_cut[one.question.id]
        )
    assert any(one.anchor_tokens("random", 0) != one.anchor_tokens("random", 1) for one in examples)


def test_what_means_nothing_is_not_applicable(lab):
    ran = lab.run(
        "anchor=answer,subject", "probe.token=before_answer", "dataset.columns.subject=", "probe.c=1"
    )
    for cell, reason in (("answer-all-zero", "before_answer"), ("subject-all-zero", "subject")):
        assert reason in ran.folder.cut(cell).note["not_applicable"]
    assert ran.folder.is_complete(ran.job)


def test_batch_size_shards_and_row_order_do_not_matter(lab, anchors, tmp_path):
    lines = (lab.root / "questions.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "reversed.jsonl").write_text("".join(lines[::-1]))
    changed = [
        f"dataset.path={tmp_path}/reversed.jsonl",
        f"output_dir={tmp_path}",
        "batch_tokens=150",
        "shard_size=999",
    ]
    other = lab.run("anchor=random", "probe.c=1", *changed)
    tables = [ran.folder.cut("random-all-zero").read() for ran in (anchors, other)]
    pd.testing.assert_frame_equal(*tables, atol=1e-3)


def test_a_new_grader_or_folder_loads_no_weights(lab, anchors, monkeypatch):
    monkeypatch.setattr(Checkpoint, "decoder", property(lambda self: pytest.fail("the weights were loaded")))
    copy = lab.run("name=other", "probe.c=1")
    pd.testing.assert_frame_equal(*(ran.folder.cut("question-all-zero").read() for ran in (anchors, copy)))
    assert lab.job("grader=substring").probed().labels.any()


def test_saved_probes_have_the_same_cache_key_each_time_they_are_read(anchors):
    assert len({value_key(read_probes(anchors.folder).tensors) for _ in range(40)}) == 1


def test_an_interrupted_job_resumes_at_its_shard(lab, tmp_path, monkeypatch):
    sizes, generate = [], answers.generate

    def interrupted_once(decoder, prompts, *rest):
        sizes.append(len(prompts))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return generate(decoder, prompts, *rest)

    monkeypatch.setattr(answers, "generate", interrupted_once)
    ran = lab.job(f"output_dir={tmp_path}", "probe.c=1")
    with pytest.raises(KeyboardInterrupt):
        run_job(ran.job, ran.folder)
    run_job(ran.job, ran.folder)
    assert sizes == [50, 50, 50, 20]
    assert {"load", "generate", "read", "probe", "knockout"} <= set(
        json.loads(ran.folder.timings.read_text())
    )


def test_too_few_right_answers_is_an_error_that_keeps_the_answers(lab):
    ran = lab.job("dataset.limit=12")
    with pytest.raises(UserError, match=r"\d right and \d wrong.*dataset\.limit"):
        run_job(ran.job, ran.folder)
    assert len(ran.examples) == 12


def test_a_question_past_the_context_is_refused_before_the_weights_load(lab, monkeypatch):
    monkeypatch.delattr(Checkpoint, "decoder")
    with pytest.raises(UserError, match=r"context: 120.*lower prompt\.max_new_tokens"):
        lab.run("prompt.max_new_tokens=2040")


def test_in_bfloat16_only_the_cut_changes_a_probability(lab):
    effects = (
        lab.run("model.dtype=bfloat16", "layers=late", "probe.c=1").folder.cut("question-late-zero").read()
    )
    assert (effects.p_clean != effects.p_cut).groupby(effects.layer).mean().round(1).tolist() == [0, 0, 1, 1]


def test_a_job_goes_on_in_the_dtype_it_began_in(lab, anchors, tmp_path):
    ran = lab.job(f"output_dir={tmp_path}", "probe.c=1")
    shutil.copytree(anchors.folder.path, ran.folder.path)
    ran.folder.write_facts(ran.folder.read_facts() | {"dtype": "bfloat16"})
    assert ran.probed().workspace.checkpoint.decoder.model.dtype == torch.bfloat16


def test_a_job_that_grows_without_its_cache_keeps_its_examples_and_probes(
    lab, anchors, tmp_path, monkeypatch
):
    ran = lab.job(f"output_dir={tmp_path}", "probe.c=1", "layers=late")
    shutil.copytree(anchors.folder.path, ran.folder.path)
    monkeypatch.delattr(answers, "generate")
    monkeypatch.delattr(probed, "fit_probe")
    run_job(ran.job, ran.folder)
    assert_saved_files_give_the_effect(
        ran, "question-late-zero", lambda one: one.question_tokens, lambda k: [2, 3]
    )
    ran.folder.examples.unlink()
    (ran.folder.path / ".examples.parquet.sha256").unlink()  # with it, the examples would be made again
    with pytest.raises(UserError, match=r"examples\.parquet is missing"):
        run_job(ran.job, ran.folder)


def test_a_token_that_joins_the_question_to_the_template_is_never_cut_or_removed():
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["?\n"])  # as in Llama 3 and Qwen
    question = Question("a", "What is the river of Kalomi?", subject="Kalomi", property="river")
    prompt = Prompter(tokenizer, PromptConfig()).encode([question.text])[0]
    answer = answers.Answer(prompt, "a", (70,), [(0, 1)], (0.0,))
    one = make_example(
        question,
        answer,
        question_spans(question.text, question.subject, question.property),
        ((0, 1),),
        "final",
    )
    assert (
        tokenizer.decode([one.input_ids[at] for at in one.whole_question_tokens])
        == " What is the river of Kalomi"
    )


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_job_on_cuda_equals_the_reference(lab, tmp_path):
    ran = lab.run("device=cuda", "model.dtype=float32", "probe.c=1", f"output_dir={tmp_path}")
    assert_saved_files_give_the_effect(ran, "question-all-zero", lambda one: one.question_tokens)
