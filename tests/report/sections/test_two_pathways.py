"""The audit on synthetic activations, through the real probes."""

import numpy as np
import pandas as pd
import pytest
import torch

from anchoring.probes.crossfit import Probes, fit_probe
from anchoring.probes.pathways import Contrast, at_best_layers, predict_pathway, refit_on_cut
from tests.report.sections.planted import cells, claim, one, plant, tables_of
from tests.report.synthetic import FOLDS

N, WIDTH = 800, 6
LABELS, FOLD = torch.arange(N) % 4 == 0, torch.arange(N) % FOLDS
CPU = torch.device("cpu")


def normal(seed):
    return torch.randn(N, WIDTH, generator=torch.Generator().manual_seed(seed))


# Direction 0 holds the truth. Direction 1 marks the examples whose signal comes through the question.
THROUGH_QUESTION = normal(0)[:, 0] > 0
CLEAN = (
    normal(1)
    + torch.eye(WIDTH)[0] * 2.5 * LABELS[:, None]
    + torch.eye(WIDTH)[1] * 6 * THROUGH_QUESTION[:, None]
)


def with_signal(signal):
    return torch.column_stack([signal, CLEAN[:, 1:]])


CUTS = {
    "two pathways": with_signal(torch.where(THROUGH_QUESTION, normal(2)[:, 0] - 1, CLEAN[:, 0])),
    "shifted": with_signal(CLEAN[:, 0] - 2),
    "shifted with noise": with_signal(CLEAN[:, 0] - 2 + 1.5 * normal(2)[:, 0]),
    "removed for all": with_signal(normal(2)[:, 0] - 1),
}


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    probes = Probes.stack([fit_probe(CLEAN, LABELS, FOLD)])
    return {name: audit(tmp_path_factory.mktemp("audit"), probes, cut) for name, cut in CUTS.items()}


def audit(path, probes, activations):
    clean, cut = ([x].__getitem__ for x in (CLEAN, activations))
    p_clean, p_cut = (at_best_layers(x, probes, FOLD).numpy() for x in (clean, cut))
    ids = pd.DataFrame({"id": [f"q{i}" for i in range(N)]})
    refit = refit_on_cut(cut, probes, LABELS, FOLD, CPU).numpy()
    sweep, _ = plant(
        path,
        cells(p_clean, p_cut, random=p_clean),
        ["audit"],
        N,
        awareness={
            "": ids.assign(
                p_q_anchored=predict_pathway(clean, Contrast(clean, cut), probes, LABELS, FOLD, CPU).numpy()
            )
        },
        audit={
            "": ids.assign(p_refit=refit, p_text=0.5, p_group=np.nan, p_rebatched=np.nan),
            "seeds": ids.assign(seed=1, p_clean=p_clean, p_cut=p_cut),
        },
    )
    return tables_of(sweep)


def value(tables, measure):
    return one(tables["audit"], measure=measure)["value"]


@pytest.mark.parametrize("name", CUTS)
def test_the_main_figure_cannot_tell_them_apart(audits, name):
    q, a = (one(audits[name]["pathways"], anchor="question", pathway=p) for p in ("Q-Anchored", "A-Anchored"))
    assert q["delta_p"] < -50 < -15 < a["delta_p"]
    assert q["accuracy"] > a["accuracy"] + 20


def test_two_planted_pathways_are_supported(audits):
    tables = audits["two pathways"]
    assert value(tables, "auc_lost") > 10
    assert value(tables, "pathway_auc_gain") > 5
    assert claim(tables, "two pathways")["verdict"] == "supported"
    assert claim(tables, "which pathway")["verdict"] == "supported"


def test_a_shifted_signal_is_not(audits):
    tables = audits["shifted"]
    assert abs(value(tables, "auc_lost")) < 0.1
    assert value(tables, "pathway_auc_p_clean_fitted") > 98 > value(tables, "pathway_auc_p_clean")
    assert claim(tables, "two pathways")["verdict"] == "not supported"
    assert "only shift" in claim(tables, "two pathways")["reason"]
    assert claim(tables, "which pathway")["verdict"] == "not supported"


@pytest.mark.parametrize("name", ["shifted with noise", "removed for all"])
def test_nor_is_one_signal_that_the_cut_damages(audits, name):
    assert value(audits[name], "auc_lost") > 5
    assert claim(audits[name], "two pathways")["verdict"] == "not supported"
    assert "clean probability alone" in claim(audits[name], "two pathways")["reason"]
