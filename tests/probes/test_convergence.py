import pytest
import torch
from sklearn.metrics import roc_auc_score

from anchoring.errors import UserError
from anchoring.probes.crossfit import fit_probe
from anchoring.probes.solver import NotFitted, Solver
from anchoring.probes.tuning import fit_linear

FEATURES = torch.randn(90, 6, generator=torch.Generator().manual_seed(0))
LABELS, FOLDS = FEATURES[:, 0] > 0, torch.arange(90) % 3


def failing_above(monkeypatch, limit, outer_only=False):
    solve = Solver.solve

    def limited(self, c, start=None, models=slice(None)):
        if c.max() > limit and (models.start or not outer_only):
            raise NotFitted("A probe did not converge")
        return solve(self, c, start, models)

    monkeypatch.setattr(Solver, "solve", limited)


@pytest.mark.parametrize("outer_only", [False, True])
def test_a_c_that_does_not_converge_ends_the_search(monkeypatch, outer_only):
    assert fit_probe(FEATURES, LABELS, FOLDS).c.min() > 1
    failing_above(monkeypatch, 0.2, outer_only)
    probe = fit_probe(FEATURES, LABELS, FOLDS)
    assert probe.c.tolist() == pytest.approx([0.1] * 3)
    torch.testing.assert_close(
        probe.weight, fit_probe(FEATURES, LABELS, FOLDS, 0.1).weight, atol=1e-2, rtol=0
    )


@pytest.mark.parametrize("outer_only", [False, True])
def test_it_is_an_error_if_no_c_converges(monkeypatch, outer_only):
    failing_above(monkeypatch, 0, outer_only)
    with pytest.raises(UserError, match="did not converge"):
        fit_probe(FEATURES, LABELS, FOLDS)


@pytest.mark.parametrize("fit", [fit_probe, fit_linear])
@pytest.mark.parametrize("power", [-300, -40, -20, -12, -9, -7, -5, 3, 8, 12, 20, 30, 38, 300])
def test_a_fixed_c_gives_a_real_probe_or_an_error(fit, power):
    among = [torch.ones_like(LABELS)] if fit is fit_linear else []
    try:
        p = fit(FEATURES, LABELS, FOLDS, *among, 10.0**power).logits(FEATURES, FOLDS).sigmoid().float()
    except UserError as error:
        refusal = str(error)
        assert "probe.c" in refusal
        assert not -5 <= power <= 3
    else:
        assert roc_auc_score(LABELS, p) > 0.9


def test_features_that_never_vary_are_no_error():
    assert not fit_probe(torch.ones(90, 6), LABELS, FOLDS, 1.0).weight.any()
