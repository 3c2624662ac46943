import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from anchoring.errors import UserError
from anchoring.probes.crossfit import Probes, assign_folds, fit_probe
from anchoring.probes.tuning import C_GRID, fit_linear


def problem(count=200, width=30, signal=1.0, seed=0):
    """Correlated features of very different scales and offsets, one of them constant."""
    torch.manual_seed(seed)
    labels = torch.rand(count) < 0.25
    features = torch.randn(count, width) + 2 * torch.randn(count, 3) @ torch.randn(3, width)
    features += signal * labels[:, None] * torch.randn(width) / 2
    features = features * torch.logspace(-2, 2, width) + 5
    features[:, 3] = 7.3
    return features, labels, torch.arange(count) % 5


def sklearn_probabilities(features, labels, train, c):
    model = make_pipeline(
        StandardScaler(), LogisticRegression(C=c, class_weight="balanced", tol=1e-9, max_iter=5000)
    )
    return torch.tensor(
        model.fit(features[train].double(), labels[train]).predict_proba(features.double())[:, 1]
    )


def held_out_and_expected(features, labels, folds, c):
    by_fold = torch.stack([sklearn_probabilities(features, labels, folds != fold, c) for fold in range(5)])
    p = fit_probe(features, labels, folds, c).logits(features, folds).sigmoid()
    return p, by_fold[folds, torch.arange(len(folds))]


@pytest.mark.parametrize(("width", "c"), [(30, 1e-3), (30, 1.0), (400, 0.01), (400, 10.0)])
def test_probes_match_scikit_learn(width, c):
    features, labels, folds = problem(width=width)
    torch.testing.assert_close(*held_out_and_expected(features, labels, folds, c), atol=5e-4, rtol=0)


def test_the_strength_is_the_one_with_the_least_inner_log_loss():
    features, labels, folds = problem()
    train, losses, aucs = folds != 0, [], []
    for c in C_GRID:
        p = torch.zeros(len(labels), dtype=torch.float64)
        for inner in range(1, 5):
            p[folds == inner] = sklearn_probabilities(features, labels, train & (folds != inner), c)[
                folds == inner
            ]
        weights = torch.where(labels[train], 1 / labels[train].sum(), 1 / (~labels[train]).sum())
        losses.append(log_loss(labels[train].numpy(), p[train].numpy(), sample_weight=weights.numpy()))
        aucs.append(roc_auc_score(labels[train], p[train]))
    probe = fit_probe(features, labels, folds)
    assert probe.c[0] == pytest.approx(C_GRID[np.argmin(losses)])
    assert probe.inner_auc[0] == pytest.approx(aucs[np.argmin(losses)], abs=1e-3)


def test_a_single_training_set_gives_the_same_probe_as_cross_fitting():
    features, labels, folds = problem()
    crossed = fit_probe(features, labels, folds).logits(features, folds)
    alone = fit_linear(features, labels, folds, folds != 2).logits(features)
    torch.testing.assert_close(alone[folds == 2], crossed[folds == 2], atol=2e-3, rtol=0)


def test_nothing_for_a_fold_depends_on_its_labels():
    features, labels, folds = problem()
    changed = torch.where(folds == 1, ~labels, labels)
    before, after = (fit_probe(features, one, folds) for one in (labels, changed))
    assert (before.c[1], before.inner_auc[1]) == (after.c[1], after.inner_auc[1])
    moved = (before.logits(features, folds) - after.logits(features, folds)).abs()
    assert moved[folds == 1].max() < 1e-4
    assert moved[folds == 0].max() > 0.1


def test_shuffled_labels_score_at_chance():
    features, labels, folds = problem(count=800, width=200)
    shuffled = labels[torch.randperm(800)]
    assert roc_auc_score(labels, fit_probe(features, labels, folds).logits(features, folds)) > 0.95
    assert 0.42 < roc_auc_score(shuffled, fit_probe(features, shuffled, folds).logits(features, folds)) < 0.58


def test_the_best_layer_is_the_informative_one():
    _, labels, folds = problem()
    probes = Probes.stack(fit_probe(problem(signal=signal)[0], labels, folds) for signal in (0.2, 2.0, 0.0))
    assert probes.best_layer.tolist() == [1] * 5


@pytest.mark.parametrize("kind", ["constant", "separable", "repeated rows", "one outlier"])
def test_degenerate_features_give_finite_probes(kind):
    features, labels, folds = problem()
    features = {
        "constant": torch.ones_like(features),
        "separable": labels[:, None] * 100.0 + features[:, :2],
        "repeated rows": features[labels.long()],
        "one outlier": torch.cat([features[:1] * 1e3, features[1:]]),
    }[kind]
    p = fit_probe(features, labels, folds).logits(features, folds).sigmoid()
    if kind == "constant":
        torch.testing.assert_close(p, torch.full_like(p, 0.5), atol=1e-4, rtol=0)
    elif kind == "one outlier":
        torch.testing.assert_close(*held_out_and_expected(features, labels, folds, 0.1), atol=2e-3, rtol=0)
    else:
        assert roc_auc_score(labels, p) > 0.85


def test_folds_are_stratified_grouped_seeded_and_blind_to_order():
    labels, groups = [index % 8 < 2 for index in range(400)], [f"g{index // 2}" for index in range(400)]
    folds = assign_folds(labels, groups, 5, seed=0)
    assert torch.equal(folds[::2], folds[1::2])
    assert folds[torch.tensor(labels)].bincount().tolist() == [20] * 5
    assert torch.equal(assign_folds(labels[::-1], groups[::-1], 5, seed=0).flip(0), folds)
    assert not torch.equal(assign_folds(labels, groups, 5, seed=1), folds)


@pytest.mark.parametrize(
    "groups", [["a", "b"] * 30, ["all right"] * 15 + [str(index) for index in range(45)]]
)
def test_groups_that_cannot_fill_the_folds_are_refused(groups):
    with pytest.raises(UserError, match=r"probe\.group_by"):
        assign_folds([index < 15 for index in range(60)], groups, 5, seed=0)
