"""The candidates study: its rivals, its scores, and what it makes of planted scorers."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from anchoring.data.questions import Question
from anchoring.errors import NotApplicable
from anchoring.pipeline.refits import fit_halves
from anchoring.report.claims import _decide
from anchoring.studies.candidates import measure, report, rivals
from tests.lm import reference
from tests.tiny import PLACES, tiny_model, tiny_tokenizer


@pytest.fixture(scope="module")
def ran(lab):
    return lab.run(
        "name=candidates", "studies=[candidates]", "candidates.limit=40", "probe.c=1", "probe.refits=1"
    )


@pytest.fixture(scope="module")
def probed(ran):
    return ran.probed()


def check_against_the_forward_pass(probed, row, fold):
    index = {one.question.id: at for at, one in enumerate(probed.examples)}
    model, tokenizer, fold = tiny_model(), tiny_tokenizer(), torch.tensor([fold])
    assert row["layer"] == probed.probes.best_layer[fold]

    def scores(asker, answer):
        one = probed.examples[index[asker]]
        before = one.input_ids[: one.answer_tokens[0]]
        space = " " * tokenizer.decode(one.input_ids[len(before)]).startswith(" ")
        ids = [*before, *tokenizer(space + answer, add_special_tokens=False).input_ids]
        features = reference.site_output(model, ids, len(ids) - 1, row["layer"], "mlp")
        chances = reference.logprobs(model, ids)
        logprob = sum(chances[at - 1, ids[at]].item() for at in range(len(before), len(ids)))
        return np.array([probed.probes[row["layer"]].logits(features[None], fold).item(), logprob])

    answers = row["gold_answer"], row["wrong_answer"]
    gold, wrong = (scores(row["first_id"], answer) for answer in answers)
    if row["rival"] == "swap":
        gold, wrong = (
            (gold + scores(row["second_id"], answers[1])) / 2,
            (wrong + scores(row["second_id"], answers[0])) / 2,
        )
    assert row[["logit_gold", "logprob_gold"]].tolist() == pytest.approx(gold, abs=1e-3)
    assert row[["logit_wrong", "logprob_wrong"]].tolist() == pytest.approx(wrong, abs=1e-3)


def folds_of(probed, row):
    """The folds of those of a comparison's questions that these probes were fitted on."""
    ids = probed.ids(range(len(probed.examples)))
    asked = [ids.index(row[column]) for column in ("first_id", "second_id")]
    return {int(probed.folds[at]) for at in asked if probed.among[at]}


@pytest.mark.parametrize("rival", ["own", "same_kind", "other_kind", "swap"])
def test_saved_scores_equal_the_models_own_forward_pass(ran, probed, rival):
    row = ran.study("candidates").read().query("rival == @rival").iloc[-1]
    (fold,) = folds_of(probed, row)
    check_against_the_forward_pass(probed, row, fold)


def test_a_half_sample_reads_a_swap_with_a_probe_that_saw_neither_question(ran, probed):
    whole, checked = replace(probed, refits=fit_halves(probed)), 0
    for _, row in ran.study("candidates").read("refits").query("rival == 'swap'").iterrows():
        half = whole.in_half(row["half"])
        folds = folds_of(half, row)
        assert len(folds) <= 1
        if folds and row["id"] != row["first_id"]:
            check_against_the_forward_pass(half, row, *folds)
            checked += 1
    assert checked


def test_in_a_sentence_only_the_exact_answer_is_replaced(probed):
    one = replace(probed.examples[0], input_ids=(1, 2, 3, 4, 5, 6), answer_tokens=(2, 3))
    assert measure._row(replace(one, read_token=3), (9,)).ids == (1, 2, 9)
    assert measure._row(replace(one, read_token=5), (9,)).ids == (1, 2, 9, 5, 6)


def test_without_accepted_answers_it_does_not_apply(ran, probed):
    examples = [replace(one, question=replace(one.question, gold=())) for one in probed.examples]
    request = next(one for one in ran.job.studies if one.kind == "candidates")
    with pytest.raises(NotApplicable, match=r"dataset\.columns\.answer"):
        measure.run(replace(probed, examples=examples), request)


def test_without_groups_a_set_holds_one_kind_of_answer_and_none_that_is_accepted():
    asked = [
        ("Who wrote Emma?", "Jane Austen"),
        ("Which city has the Louvre?", "Paris"),
        ("When did Rome burn last?", "1527"),
        ("Who painted Guernica?", "Picasso"),
        ("In which city is the Prado?", "Madrid"),
        ("In what year did Lisbon shake?", "1755"),
        ("Who wrote Persuasion?", "Austen", "Jane Austen"),
        ("How many legs has a bee?", "6"),
        ("Which city has the Uffizi?", "Florence"),
    ]
    questions = [Question(str(at), text, tuple(gold)) for at, (text, *gold) in enumerate(asked)]
    assert rivals.draw_sets(questions, [0] * 8 + [1], 7) == [[0, 3], [1, 4], [2, 5], [6], [7], [8]]
    donors = rivals.draw_other_kinds(questions, seed=0)
    assert len(donors) == len(questions)
    assert all(rivals.kind_of(questions[i]) != rivals.kind_of(questions[j]) for i, j in donors.items())


ANSWERS = 40


@cache
def comparisons(n):
    """The study's comparisons for `n` questions. `cells` is [comparison, gold or wrong, first or second]."""
    gold = np.random.default_rng(0).integers(ANSWERS, size=n)
    examples = [
        SimpleNamespace(question=Question(str(i), f"{i}?", (PLACES[a],), group="g"))
        for i, a in enumerate(gold)
    ]
    job = SimpleNamespace(examples=examples, labels=[True] * n, folds=torch.arange(n) % 5)
    found = measure.compare(job, list(range(n)), 6, seed=0)
    sides = [[(side[0], side[-1]) for side in (one.gold, one.wrong)] for one in found]
    cells = np.array(
        [[[at * ANSWERS + PLACES.index(text) for at, text in side] for side in one] for one in sides]
    )
    return (
        gold,
        cells,
        pd.DataFrame({"id": [one.owner for one in found], "rival": [one.rival for one in found]}),
    )


def simulated(scorer, seed, n=500):
    """The tables for a model that has favourite answers, and knows some questions better than others."""
    gold, cells, rows = comparisons(n)
    rng = np.random.default_rng(seed)
    is_gold, favourite = np.eye(ANSWERS)[gold], 2 * rng.normal(size=ANSWERS)
    logprob = favourite + is_gold * rng.normal(2.5, 2, size=(n, 1)) + 1.5 * rng.normal(size=is_gold.shape)
    noise = rng.normal(size=is_gold.shape)
    probe = {
        "confidence": logprob,
        "noisy confidence": logprob + noise,
        "dislike": np.broadcast_to(-favourite, noise.shape),
        "confidence and dislike": logprob - favourite + noise,
        "truth": 0.5 * is_gold + noise,
        "perfect": is_gold,
    }[scorer]
    margins = {
        name: values.ravel()[cells].mean(axis=2) @ [1, -1]
        for name, values in (("probe", probe), ("logprob", logprob))
    }
    return report.tabulate_margins(rows.assign(**margins))


def balanced(tables, rival):
    return tables["candidates_balanced"].set_index("rival").loc[rival].to_dict()


def verdict(tables, checks=report.prefers_gold_when_swapped_too):
    return _decide("candidates", checks, lambda _, rival: balanced(tables, rival))[0]


def test_a_scorer_of_confidence_alone_gets_50_on_matched_pairs():
    tables = simulated("confidence", 0)
    assert [balanced(tables, rival)["balanced"] for rival in ("same_kind", "swap")] == [50, 50]
    assert tables["candidates"].query("rival == 'same_kind' and not matched")["prefers_gold_low"].min() > 60
    assert verdict(tables) == "contradicted"


def test_a_scorer_that_only_dislikes_some_answers_passes_the_match_but_gets_50_under_the_swap():
    tables = simulated("dislike", 0)
    assert tables["candidates_swap"].query("scorer == 'probe'")["prefers_gold"].tolist() == [50, 50]
    assert (verdict(tables, report.prefers_gold_when_matched), verdict(tables)) == (
        "supported",
        "inconclusive",
    )


def test_a_scorer_that_never_errs_in_the_sample_is_not_certain_never_to():
    row = balanced(simulated("perfect", 0), "swap")
    assert row["balanced"] == 100
    assert row["balanced_low"] == pytest.approx(100 * row["n"] / (row["n"] + 1.96**2), abs=0.01)


def test_both_together_are_not_taken_for_truth():
    assert sum(verdict(simulated("confidence and dislike", seed)) == "supported" for seed in range(10)) <= 1


def test_a_scorer_of_truth_is_found_with_intervals_that_cover():
    runs = [simulated("truth", seed) for seed in range(12)]
    assert sum(verdict(tables) == "supported" for tables in runs) >= 11
    for rival, truth in (("same_kind", 63.8), ("swap", 69.1)):  # Φ(0.5 / √2) and Φ(0.5)
        rows = [balanced(tables, rival) for tables in runs]
        assert sum(row["balanced_low"] <= truth <= row["balanced_high"] for row in rows) >= 10
