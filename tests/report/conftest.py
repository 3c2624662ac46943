import pytest

from anchoring.config import PlotConfig
from anchoring.report.build import build_report
from tests.report.synthetic import NO_WANDB, make_sweep


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """One planted job and its report. Tests that change it work on a copy."""
    sweep = make_sweep(tmp_path_factory.mktemp("built") / "my sweep [é]")
    return sweep, build_report([sweep.path], PlotConfig(dpi=60), NO_WANDB)


@pytest.fixture
def one_chart(monkeypatch):
    """Draw only the accuracy figure, for tests of everything but the drawing."""
    from anchoring.report import registry

    charts = [chart for chart in registry.charts() if chart.name == "accuracy"]
    monkeypatch.setattr(registry, "charts", lambda: charts)
