import os

import pytest

from anchoring.config import PlotConfig
from anchoring.report.build import build_report
from anchoring.report.inputs import ReportInputs
from tests.release.releases import REFERENCE
from tests.report.synthetic import NO_WANDB, make_sweep


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """One planted job and its report. Tests that change it work on a copy."""
    sweep = make_sweep(tmp_path_factory.mktemp("built") / "my sweep [é]")
    return sweep, build_report([sweep.path], PlotConfig(dpi=60), NO_WANDB)


@pytest.fixture(scope="session")
def reference():
    """The reference study's export."""
    return ReportInputs.read([REFERENCE])


@pytest.fixture(scope="module")
def no_account(tmp_path_factory):
    """An empty home, so that W&B finds no credentials and leaves nothing in the real one."""
    import wandb

    wandb.teardown()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_", "NETRC"))]:
            patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        yield
        wandb.teardown()


@pytest.fixture
def no_charts(monkeypatch):
    monkeypatch.setattr("anchoring.report.registry.charts", list)


@pytest.fixture
def one_chart(monkeypatch):
    """Draw only the accuracy figure, for tests of everything but the drawing."""
    from anchoring.report import registry

    charts = [chart for chart in registry.charts() if chart.name == "accuracy"]
    monkeypatch.setattr(registry, "charts", lambda: charts)
