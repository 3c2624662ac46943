"""The plain probe, held to scikit-learn's default logistic regression."""

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from anchoring.errors import UserError
from anchoring.probes.crossfit import fit_probe
from anchoring.probes.plain import ITERATIONS
from anchoring.probes.tuning import fit_linear
from tests.devices import simulated_devices

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def problem(scales, offset=0.0, count=400):
    torch.manual_seed(0)
    labels = torch.rand(count) < 0.25
    features = torch.randn(count, len(scales)) + 0.25 * labels[:, None] * torch.randn(len(scales))
    return features * scales + offset, labels, torch.arange(count) % 3


def sklearn_logits(features, labels, folds, **options):
    """Held-out logits, and the fewest iterations that a fold's model took."""
    models = [LogisticRegression(**options).fit(features[folds != f], labels[folds != f]) for f in range(3)]
    by_fold = torch.stack([torch.tensor(model.decision_function(features)) for model in models])
    return by_fold[folds, torch.arange(len(folds))].double(), min(model.n_iter_[0] for model in models)


@pytest.mark.parametrize(("scale", "c"), [(1.0, None), (0.01, None), (1.0, 0.01)])
def test_it_gives_the_probabilities_of_scikit_learn_where_that_converges(scale, c):
    features, labels, folds = problem(torch.full((30,), scale))
    expected, iterations = sklearn_logits(features, labels, folds, C=c or 1)
    assert iterations < ITERATIONS
    for probe in (
        fit_probe(features, labels, folds, c, "plain"),
        fit_linear(features, labels, folds, torch.ones_like(labels), c, "plain"),
    ):
        found = probe.logits(features, folds)
        torch.testing.assert_close(found.sigmoid(), expected.sigmoid(), atol=2e-3, rtol=0)


def test_it_stops_where_scikit_learn_runs_out_of_iterations_and_not_at_the_optimum():
    features, labels, folds = problem(torch.logspace(-1, 2.5, 80), offset=3.0)
    stopped, iterations = sklearn_logits(features, labels, folds)
    optimum, _ = sklearn_logits(features.double(), labels, folds, solver="newton-cholesky")
    found = fit_probe(features, labels, folds, kind="plain").logits(features, folds)
    assert iterations == ITERATIONS
    assert (found - stopped).abs().mean() < 0.2 * (found - optimum).abs().mean()


def test_a_folds_layer_is_chosen_by_models_that_never_saw_that_fold():
    features, labels, folds = problem(torch.ones(30))
    probe, among = fit_probe(features, labels, folds, kind="plain"), folds != 0
    scores = torch.zeros(len(labels))
    for scored, fitted in ((1, 2), (2, 1)):
        model = LogisticRegression().fit(features[folds == fitted], labels[folds == fitted])
        scores[folds == scored] = torch.tensor(model.decision_function(features[folds == scored])).float()
    assert probe.inner_auc[0] == pytest.approx(roc_auc_score(labels[among], scores[among]), abs=2e-3)


def test_it_is_fitted_on_the_device_of_the_features():
    features, labels, folds = problem(torch.ones(3), count=60)
    with simulated_devices() as counts:
        probe = fit_probe(features.to("sim:1"), labels, folds, kind="plain")
    assert counts.on_device[1] > 100
    torch.testing.assert_close(vars(probe), vars(fit_probe(features, labels, folds, kind="plain")))


def test_an_overflow_is_an_error():
    with pytest.raises(UserError, match=r"probe\.c"):
        fit_probe(*problem(torch.ones(3)), 1e-50, "plain")
