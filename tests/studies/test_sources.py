"""The sources study: its donors, its crossed inputs, and the shares that it finds for planted signals."""

import json
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch

from anchoring.config import Config
from anchoring.data.questions import Question
from anchoring.errors import NotApplicable
from anchoring.job import StudyRequest
from anchoring.lm.loading.checkpoint import Checkpoint
from anchoring.pipeline.drops import TOO_LONG
from anchoring.pipeline.examples import Example
from anchoring.pipeline.probed import ProbedJob
from anchoring.studies.sources import measure
from anchoring.studies.sources.crossing import Crosser
from tests.lm import reference
from tests.report.sections.planted import CORRECT, DEPTH, IDS, N, claim, plant, tables_of
from tests.tiny import PLACES, tiny_model, tiny_tokenizer

SOURCES = ["kind", "answer", "question", "match"]


@pytest.fixture(scope="module")
def probed(every_study):
    return every_study.probed()


def example(question, prompt, response_ids, answer, response="x", chars=(0, 1)):
    """`answer` holds positions in the response."""
    ids, answer = (*prompt, *response_ids), tuple(len(prompt) + at for at in answer)
    return Example(
        question, response, ids, len(prompt), (), (), (chars,), (), answer, (), (), (), answer[-1], None
    )


def test_saved_sources_equal_the_definition_on_the_models_own_forward_pass(every_study, probed):
    result, model = every_study.study("sources"), tiny_model()
    saved, by_id = result.read().set_index("id"), {one.question.id: one for one in probed.examples}
    assert result.note["details"]["crossed"] == "responses"
    assert saved[SOURCES].sum(axis=1).to_numpy() == pytest.approx(saved["logit"].to_numpy())
    clean = torch.tensor(saved["logit"].to_numpy()).view(-1, 4).sigmoid()
    assert torch.allclose(clean, probed.p_clean[:64], atol=1e-4)
    for index, layer in ((0, 3), (61, 1)):
        own = probed.examples[index]

        def s(asker, answerer, index=index, layer=layer):
            ids = asker.input_ids[: asker.prompt_length]
            ids += answerer.input_ids[answerer.prompt_length : answerer.answer_tokens[-1] + 1]
            features = reference.site_output(model, ids, len(ids) - 1, layer, "mlp")
            return probed.probes[layer].logits(features[None], probed.folds[[index]]).item()

        drawn = result.read("donors").set_index("id").loc[own.question.id]
        donors = [(by_id[j], by_id[k]) for j, k in drawn.to_numpy()]
        kind = np.mean([s(j, k) for j, k in donors])
        answer = np.mean([s(j, own) for j, _ in donors]) - kind
        question = np.mean([s(own, k) for _, k in donors]) - kind
        expected = [kind, answer, question, s(own, own) - kind - answer - question]
        assert saved.loc[own.question.id][SOURCES].iloc[layer].tolist() == pytest.approx(expected, abs=1e-4)


def test_donors_share_the_group_and_never_the_question():
    questions = [Question(f"q{i}", f"Who is {i % 12}?", group=f"g{i % 3}") for i in range(36)]
    questions += [Question("x", "Alone?", group="small"), Question("y", "Also alone?", group="small")]
    examples = [example(question, (1,), (2,), (0,)) for question in questions]
    donors = measure.draw_donors(examples, 5, seed=0)
    assert list(donors) == list(range(36))
    for i, pairs in donors.items():
        assert len(pairs) == 5
        for trio in ([questions[at] for at in (i, *pair)] for pair in pairs):
            assert (len({one.text for one in trio}), len({one.group for one in trio})) == (3, 1)
    assert donors != measure.draw_donors(examples, 5, seed=1)


def test_donors_do_not_change_with_labels_or_gold_answers(every_study, probed):
    regraded = [replace(one, question=replace(one.question, gold=("Same",))) for one in probed.examples]
    other = replace(probed, examples=regraded, labels=~probed.labels)
    request = next(one for one in every_study.job.studies if one.kind == "sources")
    assert measure.run(other, request).parts["donors"].equals(every_study.study("sources").read("donors"))


@pytest.mark.parametrize(
    ("token", "host", "donor", "expected"),
    [
        ("last_answer", 0, 1, "Q0? It is in Rumika"),
        ("last_answer", 1, 0, "Q1?Kalote"),
        ("last_answer", 0, 2, "Q0? It is in Zozo Dar"),
        ("final", 0, 1, "Q0? It is in Rumika, I think."),
        ("final", 2, 0, "Q2? Surely Kalote"),
    ],
)
def test_in_a_sentence_only_the_exact_answer_is_crossed(token, host, donor, expected):
    tokenizer, examples = tiny_tokenizer(), []
    parts = [
        (" It is in", " Kalote", ", I think."),
        ("", "Rumika", " is the one."),
        (" Surely", " Zozo Dar", ""),
    ]
    for index, texts in enumerate(parts):
        prompt, before, answer, after = tokenizer([f"Q{index}?", *texts], add_special_tokens=False).input_ids
        response = "".join(texts).strip()
        start = response.index(texts[1].strip())
        chars, positions = (start, start + len(texts[1].strip())), range(len(before), len(before + answer))
        examples.append(
            example(Question("", ""), prompt, before + answer + after, positions, response, chars)
        )
    crosser = Crosser(examples, tokenizer, token)
    assert tokenizer.decode(crosser.row(host, donor).ids) == expected
    assert crosser.row(host, host).ids == examples[host].input_ids[: len(crosser.row(host, host).ids)]


def planted_tables(path, monkeypatch, probed, source, labels=CORRECT):
    """Run the study on examples whose logit has a signal in one source, and noise in all."""
    groups = CORRECT if source == "kind" else np.zeros(N)
    examples = [
        example(Question(IDS[i], f"Who is {i}?", group=str(groups[i])), (i,), (i,), (0,)) for i in range(N)
    ]

    def logit(q, a):
        signal = {"answer": labels[a], "match": q == a and labels[q]}.get(source, labels[q])
        noise = [zlib.crc32(repr(key).encode()) / 2**32 for key in (("q", q), ("a", a), (q, a))]
        return 6.0 * signal + sum(noise)

    def logits(self, label, indices, rows):
        return torch.tensor([logit(*row.ids) for row in rows]).double()[None, :, None].expand(1, -1, DEPTH)

    monkeypatch.setattr(ProbedJob, "logits", logits)
    table = measure.run(replace(probed, examples=examples), StudyRequest("sources", Config())).table
    return tables_of(plant(path, asked=["sources"], sources={"": table})[0])


@pytest.fixture
def request_(every_study):
    return next(one for one in every_study.job.studies if one.kind == "sources")


@pytest.mark.parametrize("source", SOURCES)
def test_a_planted_source_gets_all_of_the_share(tmp_path, monkeypatch, probed, source):
    tables = planted_tables(tmp_path, monkeypatch, probed, source)
    for table in (tables["sources_best"], tables["sources"].query("layer == 1")):
        shares = table.set_index("source")
        assert shares["share"].sum() == pytest.approx(100)
        for name, row in shares.iterrows():
            assert row["share"] == pytest.approx(100 * (name == source), abs=8)
            assert row["share_low"] < row["share"] < row["share_high"]
        assert shares.loc[source, "auc"] > 90
    for words, own in (("answer alone", "answer"), ("match of", "match")):
        assert claim(tables, words)["verdict"] == ("supported" if source == own else "contradicted")


def test_with_shuffled_labels_there_are_no_shares(tmp_path, monkeypatch, probed):
    shuffled = np.random.default_rng(0).permutation(CORRECT)
    tables = planted_tables(tmp_path, monkeypatch, probed, "answer", shuffled)
    assert tables["sources"][["share", "share_low", "share_high"]].isna().all(axis=None)
    assert tables["sources_best"]["share"].isna().all()
    assert tables["sources"]["gap"].notna().all()
    assert "right answers from wrong" in claim(tables, "answer alone")["reason"]


def test_without_three_questions_in_a_group_it_does_not_apply(probed, request_):
    alone = [replace(one, question=replace(one.question, group=one.question.id)) for one in probed.examples]
    with pytest.raises(NotApplicable, match="three different questions"):
        measure.run(replace(probed, examples=alone), request_)


def test_every_cut_study_takes_supplied_sentences_with_passages_in_a_chat(lab, tmp_path):
    rows = [
        {"question": f"Where is {place}?", "passage": f"Of {place}.", "reply": f"It is in {answer}, I say."}
        | {"phrase": answer, "answer": PLACES[100 + at]}
        for at, place in enumerate(PLACES[:15])
        for answer in (PLACES[100 + at], PLACES[200 + at])
    ]
    (tmp_path / "own.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    columns = {"context": "passage", "response": "reply", "exact_answer": "phrase"}
    ran = lab.run(
        f"dataset.path={tmp_path / 'own.jsonl'}",
        *(f"dataset.columns.{key}={name}" for key, name in columns.items()),
        *(
            "name=own",
            "prompt=free",
            "prompt.max_new_tokens=3",
            "probe.token=final",
            "probe.folds=3",
            "probe.c=1",
        ),
        *("studies=[sources,tokens,heads,behaviour]", "tokens.limit=2", "heads.limit=4", "anchor=context"),
    )
    assert not any(result.note["not_applicable"] for result in ran.folder.studies())
    assert not ran.study("behaviour").read()["response_clean"].str.contains("I say").any()
    probed, tokenizer = ran.probed(), tiny_tokenizer()
    own, by_id = probed.examples[0], {one.question.id: one for one in probed.examples}
    donors = ran.study("sources").read("donors").set_index("id").loc[own.question.id]
    logits = []
    for j, k in donors.to_numpy():
        host = by_id[j]
        assert len({one.question.text for one in (own, host, by_id[k])}) == 3
        text = tokenizer.decode(host.input_ids)
        assert host.question.context in text
        text = text.replace(f"in {host.question.exact_answer[0]},", f"in {own.question.exact_answer[0]},")
        ids = tokenizer(text, add_special_tokens=False).input_ids
        features = reference.site_output(tiny_model(), ids, len(ids) - 1, 3, "mlp")
        logits.append(probed.probes[3].logits(features[None], probed.folds[[0]]).item())
    saved = ran.study("sources").read().set_index(["id", "layer"]).loc[own.question.id, 3]
    assert saved["kind"] + saved["answer"] == pytest.approx(np.mean(logits), abs=1e-4)


def test_a_crossed_input_that_is_too_long_leaves_its_example_out(probed, request_, monkeypatch):
    longest = max(len(one.row().ids) for one in probed.examples[:64])
    monkeypatch.setattr(Checkpoint, "context", longest - 1)
    found = measure.run(probed, request_)
    assert 0 < found.left_out[TOO_LONG] == 64 - found.table["id"].nunique()


def test_a_job_saves_its_models_size(every_study):
    weights = sum(weight.numel() for weight in tiny_model().parameters())
    assert every_study.folder.read_facts()["parameters"] == weights
