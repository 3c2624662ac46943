from dataclasses import replace

import pytest
import torch

from anchoring.errors import UserError
from anchoring.pipeline.runner import run_job
from anchoring.probes.pathways import predict_pathway
from anchoring.studies.patching.measure import control_patch, exact_patch, pick_donor, substitute
from anchoring.studies.saliency import measure
from tests.lab import EVERY_STUDY
from tests.lm import reference
from tests.tiny import tiny_model, tiny_tokenizer


@pytest.fixture(scope="module")
def probed(every_study):
    return every_study.probed()


def test_every_study_accounts_for_every_example(every_study, probed):
    assert every_study.folder.is_complete(every_study.job)
    for result in every_study.folder.studies():
        assert result.read().id.nunique() + sum(result.note["details"]["left_out"].values()) == len(
            probed.examples
        )


def literal_p(probed, index, ids, layer):
    features = reference.site_output(tiny_model(), ids, len(ids) - 1, layer, "mlp")
    return probed.probes[layer].logits(features[None], probed.folds[[index]]).sigmoid().item()


def test_patching_with_an_examples_own_tokens_changes_nothing(probed):
    for named in probed.examples:
        for one in (named, replace(named, subject_tokens=())):
            assert substitute(one, exact_patch(one, one)) == one.row()


def test_a_donor_of_another_length_leaves_the_rest_in_place(probed):
    tokenizer, lengths = tiny_tokenizer(), set()
    for host in probed.examples:
        if donor := pick_donor(host, probed.examples, seed=0):
            row = substitute(host, exact_patch(host, donor))
            expected = tokenizer.decode(host.row().ids).replace(
                host.question.subject, donor.question.subject, 1
            )
            assert tokenizer.decode(row.ids[: row.read[0] + 1]) == expected
            assert donor.question.gold != host.question.gold
            lengths.add(row.read[0] - host.read_token)
    assert min(lengths) < 0 < max(lengths)


def test_without_a_subject_every_exact_token_is_swapped(probed):
    host, donor = (replace(one, subject_tokens=()) for one in probed.examples[:2])
    assert donor.question.text in tiny_tokenizer().decode(substitute(host, exact_patch(host, donor)).ids)


def test_the_control_changes_as_many_other_tokens(probed):
    for host, donor in zip(probed.examples, probed.examples[1:], strict=False):
        ids = substitute(host, control_patch(host, donor, seed=0)).ids
        changed = {at for at, (new, old) in enumerate(zip(ids, host.row().ids, strict=True)) if new != old}
        assert changed <= set(host.other_tokens)
        assert len(changed) == len(host.subject_tokens)


def test_saved_patches_equal_the_reference(every_study, probed):
    ids = probed.ids(range(len(probed.examples)))
    for saved in every_study.study("patching").read().query("patch == 'exact'").head(3).itertuples():
        index = ids.index(saved.id)
        host, layer = probed.examples[index], int(probed.probes.best_layer[probed.folds[index]])
        patched = substitute(host, exact_patch(host, probed.examples[ids.index(saved.donor)]))
        assert probed.labels[index]
        assert saved.p_patched == pytest.approx(literal_p(probed, index, patched.ids, layer), abs=1e-4)


def test_answer_only_equals_the_reference(every_study, probed):
    one = probed.examples[5]
    ids = [token for at, token in enumerate(one.row().ids) if at not in one.whole_question_tokens]
    saved = every_study.study("answer_only").read().set_index("id").loc[one.question.id]
    assert saved.p_alone.tolist() == pytest.approx([literal_p(probed, 5, ids, k) for k in range(4)], abs=1e-4)


def test_saved_saliency_equals_autograd_on_the_models_own_attention(every_study, probed):
    model, saved = tiny_model(), every_study.study("saliency").read()
    for index in (0, 77):
        one, layer, seen = probed.examples[index], int(probed.probes.best_layer[probed.folds[index]]), []
        with model.model.layers[layer].mlp.register_forward_hook(
            lambda _, __, out, seen=seen: seen.append(out)
        ):
            weights = model(torch.tensor([one.row().ids]), output_attentions=True).attentions[: layer + 1]
        p = probed.probes[layer].logits(seen[0][:, -1], probed.folds[[index]]).sigmoid()
        gradients = torch.autograd.grad(-(p if probed.labels[index] else 1 - p).log(), weights)
        mean = (torch.cat(weights) * torch.cat(gradients)).abs().mean(dim=(0, 1))
        for column, queries in (("to_answer", one.answer_tokens), ("to_all", range(len(mean)))):
            edges = [
                mean[query, key].item() for query in queries for key in one.question_tokens if key < query
            ]
            assert saved[column][index] == pytest.approx(sum(edges) / len(edges), rel=1e-3)


def test_a_folds_gate_never_learns_from_its_own_pathways(probed):
    contrast, held_out = probed.contrast("zero"), probed.folds == 0

    def other_in_fold_0(layer):
        return torch.where(held_out[:, None], -probed.clean(layer), contrast.cut(layer))

    before, after = (
        predict_pathway(
            probed.clean,
            one,
            probed.probes,
            probed.labels,
            probed.folds,
            probed.training,
            torch.device("cpu"),
        )
        for one in (contrast, replace(contrast, cut=other_in_fold_0))
    )
    assert torch.equal(before[held_out], after[held_out])
    assert not torch.allclose(before[~held_out], after[~held_out])


def test_studies_that_do_not_apply_say_so_and_the_rest_go_on(lab):
    quick = ("dataset.limit=72", "probe.c=0.1", "probe.refits=0", "detectors=[pr]", "patching.limit=5")
    ran = lab.run(*EVERY_STUDY, *quick, "probe.token=before_answer", "awareness.limit=4")
    reasons = {result.note["kind"]: result.note["not_applicable"] for result in ran.folder.studies()}
    assert {kind for kind, reason in reasons.items() if reason} == {
        "sources",
        "candidates",
        "saliency",
        "answer_only",
        "awareness",
    }
    assert "before_answer" in ran.study("detectors").note["details"]["not_applicable"]["pr"]
    assert ran.study("patching").read().id.nunique() == 5


def test_a_study_that_fails_costs_no_other(lab, monkeypatch):
    def fail(*_):
        raise UserError("no room")

    monkeypatch.setattr(measure, "run", fail)
    ran = lab.job("name=failing", "studies=[saliency,answer_only]", "probe.folds=3")
    with pytest.raises(UserError, match="no room"):
        run_job(ran.job, ran.folder)
    assert [result.note["kind"] for result in ran.folder.studies()] == ["answer_only"]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_every_study_runs_on_cuda_in_its_default_dtype(lab, tmp_path):
    ran = lab.run(*EVERY_STUDY, "device=cuda", f"output_dir={tmp_path}", "grader=substring")
    assert ran.folder.is_complete(ran.job)
