from collections import Counter
from dataclasses import replace
from math import log

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

import anchoring
from anchoring.data.questions import Question
from anchoring.detection import SamplingSettings, sampling
from anchoring.detection.sampling import Sampler
from anchoring.lm.engine.decoder import Decoder
from anchoring.lm.engine.generation import Completion, generate
from anchoring.pipeline.answers import prompter_for
from anchoring.probes.crossfit import Probes, fit_probe
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import JobFolder
from anchoring.studies.detectors import measure
from anchoring.studies.detectors.report import tabulate
from tests.tiny import tiny_model

BASELINES = ["question_only", "self_consistency", "semantic_entropy", "stacked_sampled"]


def never(ids):
    return False


@pytest.fixture(scope="module")
def ran(lab):
    named = f"detectors=[{','.join([*BASELINES, 'stacked', 'portable'])}]"
    cool = ["sampling.samples=3", "sampling.temperature=0.03"]  # or a random model's samples never agree
    quick = ["dataset.limit=40", "probe.folds=3", "probe.c=0.01"]
    return lab.run("name=sampled", "studies=[detectors]", named, "seed=1", *cool, *quick)


def test_sampled_tokens_follow_the_models_distribution():
    """Pairs of tokens, so that the second step's draw must be independent of the first's."""
    model, prompt, count, temperature = tiny_model(vocab_size=6), [0, 3, 2], 3000, 0.7
    with torch.no_grad():
        logits = model(torch.tensor([[*prompt, first] for first in range(6)])).logits.double()
    p = (logits / temperature).softmax(dim=-1)
    expected = (count * p[0, -2, :, None] * p[:, -1]).flatten().numpy()

    choose = Sampler([str(number) for number in range(count)], temperature)
    drawn = generate(Decoder(model), [prompt] * count, 2, never, choose=choose)
    found = np.bincount([6 * one.ids[0] + one.ids[1] for one in drawn], minlength=36)
    rare = expected < 5
    found, expected = (np.append(one[~rare], one[rare].sum()) for one in (found, expected))
    assert chisquare(found[expected > 0], expected[expected > 0]).pvalue > 0.01
    first = drawn[0].ids[0]
    assert drawn[0].logprobs[0] == pytest.approx(logits[0, -2].log_softmax(dim=-1)[first].item(), abs=1e-4)


def test_samples_share_their_prompt_and_do_not_depend_on_the_batch():
    model, computed = tiny_model(), []
    decoder = Decoder(model)
    prompts = [[0, 5 + number, 9, 7, 8, 4, 3][: 5 + number] for number in range(3) for _ in range(4)]
    seeds = [str(number) for number in range(len(prompts))]
    with model.get_input_embeddings().register_forward_hook(
        lambda _, ids, out: computed.append(ids[0].numel())
    ):
        together = generate(decoder, prompts, 5, never, choose=Sampler(seeds))
    assert sum(computed) == 1 + (4 + 5 + 6) + 4 * len(prompts)
    assert len({tuple(one.ids) for one in together}) == len(prompts)
    backwards = generate(Decoder(model, batch_tokens=4), prompts[::-1], 5, never, choose=Sampler(seeds[::-1]))
    assert [one.ids for one in backwards[::-1]] == [one.ids for one in together]


def test_a_questions_samples_depend_on_the_seed_and_not_on_its_neighbours(ran):
    probed, settings = ran.probed(), SamplingSettings(samples=2)
    prompts = [one.input_ids[: one.prompt_length] for one in probed.examples[:4]]

    def ids(prompts, **changes):
        workspace = replace(probed.workspace, config=replace(probed.workspace.config, **changes))
        return [[one.ids for one in own] for own in sampling.sample(workspace, prompts, settings)]

    assert ids(prompts)[3] == ids(prompts[3:])[0] != ids(prompts[3:], seed=2)[0]
    assert ids(prompts)[3][0] != ids(prompts)[3][1]


@pytest.mark.parametrize(
    ("answers", "sizes", "agreeing"),
    [
        (["Paris", "paris.", "PARIS", "Paris"], [4], 4),
        (["Paris", "Lyon", "Lyon", "Nice"], [1, 2, 1], 1),
        (["Lyon", "Lyon", "Nice", "Nice"], [2, 2], 0),
        (["Paris", "", "", "Paris"], [2, 1, 1], 2),
    ],
)
def test_entropy_and_agreement_count_meanings(answers, sizes, agreeing):
    question = "What is the capital of France?"
    assert sampling.entropy(answers, question) == pytest.approx(-sum(n / 4 * log(n / 4) for n in sizes))
    assert sampling.agreement("Paris", answers, question) == agreeing / 4


def test_sentences_are_clustered_by_their_exact_answer(ran, monkeypatch):
    """Two supplied responses to one question are each compared with the same samples."""
    probed, question = ran.probed(), Question("1", "What is the capital of France?")
    config = probed.workspace.config
    prompt = replace(config.prompt, answer_span="entity")
    workspace = replace(probed.workspace, config=replace(config, prompt=prompt))
    tokenizer = prompter_for(workspace.checkpoint, prompt).tokenizer
    said = [
        "The capital of France is Paris.",
        "It is Paris.",
        "The capital of France is Lyon.",
        "I don't know.",
    ]
    drawn = [Completion(tokenizer.encode(f" {one}", add_special_tokens=False), stop=1) for one in said]
    monkeypatch.setattr(sampling, "sample", lambda _, prompts, settings: [drawn] * len(prompts))
    examples = [
        replace(
            probed.examples[0],
            question=replace(question, exact_answer=(city,)),
            response=f"I think {city} is.",
            answer_chars=((8, 8 + len(city)),),
        )
        for city in ("Paris", "Lyon")
    ]
    found = sampling.draw_samples(workspace, examples, SamplingSettings(samples=4))
    assert found.agreement.tolist() == [0.5, 0.25]
    assert found.entropy.tolist() == pytest.approx([1.5 * log(2)] * 2)


def test_saved_baselines_score_new_answers_as_the_study_did(ran):
    rows, examples = ran.study("detectors").read(), ran.examples.dropna(subset="fold").head(8)
    for name in ("self_consistency", "semantic_entropy"):
        scores = rows[rows["detector"] == name].set_index("id").loc[examples["id"], "score"]
        assert scores.nunique() > 1
        detector = anchoring.Detector.load(ran.folder.path, name)
        slope, intercept = detector._parameters[name]["calibration"].tolist()
        found = detector.score(examples["question"].tolist(), examples["response"].tolist())["p_correct"]
        np.testing.assert_allclose(found, 1 / (1 + np.exp(-slope * scores - intercept)), atol=1e-9)

    asked = [Question("", "What is the river of Kalomi?", context="Kalomi lies on the Ruzo.")] * 2
    p = {
        name: anchoring.Detector.load(ran.folder.path, name).score(asked, ["Ruzo", "Vin dar"])["p_correct"]
        for name in ("question_only", "stacked_sampled")
    }
    assert p["question_only"][0] == pytest.approx(p["question_only"][1], abs=1e-6)
    assert p["stacked_sampled"].notna().all()


def test_permuting_a_folds_labels_leaves_its_baseline_scores_unchanged(ran, tmp_path):
    probed, folder = ran.probed(), JobFolder(tmp_path)
    folder.write_facts(ran.folder.read_facts())
    labels, own = probed.labels.clone(), probed.folds == 1
    labels[own] = labels[own].roll(1)
    probes = Probes.stack(fit_probe(probed.clean(layer), labels, probed.folds, 0.01) for layer in range(4))
    request = next(study for study in ran.job.studies if study.kind == "detectors")
    after = measure.run(replace(probed, labels=labels, probes=probes, folder=folder), request).table
    before = ran.study("detectors").read()
    inside = before["id"].isin(probed.ids(own.nonzero()[:, 0].tolist()))
    np.testing.assert_allclose(before[inside]["p_correct"], after[inside]["p_correct"], atol=1e-6)
    moved = Counter(before["detector"][before["score"] != after["score"]])
    assert moved["question_only"] > 0 < moved["stacked_sampled"]


def test_the_table_counts_each_detectors_tokens(ran):
    table = tabulate(SavedJob(ran.folder), ran.study("detectors"))["detectors"].set_index("detector")
    probed = ran.probed()
    prompts = [one.input_ids[: one.prompt_length] for one in probed.examples]
    drawn = sampling.sample(probed.workspace, prompts, SamplingSettings(3, 0.03))
    sampled = np.mean([sum(len(one.ids) for one in own) for own in drawn])
    shared = next(at for at, tokens in enumerate(zip(*prompts, strict=False)) if len(set(tokens)) > 1)
    length = np.mean([len(one.input_ids) - shared for one in probed.examples])
    names = ["probe", "stacked", "semantic_entropy", "stacked_sampled"]
    expected = [length, 2 * length, length + sampled, 2 * length + sampled]
    assert table.loc[names, "tokens"].tolist() == pytest.approx(expected)
    assert table.loc[names, "passes"].tolist() == [0, 1, 3, 4]
    assert "add transfer to studies" in table.loc["portable", "reason"]
