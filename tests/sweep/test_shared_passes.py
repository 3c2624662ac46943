"""Jobs that differ only in their grader or their probes' fit share one load, generation and pass."""

from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from anchoring.lm.engine.decoder import Decoder
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.plan import make_plan
from anchoring.sweep.remote import RemoteJob
from anchoring.sweep.submit import plan_packs

SIBLINGS = ("probe.kind=tuned,plain", "grader=rules,exact")


@pytest.fixture
def work(monkeypatch):
    """Counts the models that are loaded, and the forward passes, those of generation too."""
    counts = Counter()

    def counting(name, method):
        return lambda *args, **options: counts.update([name]) or method(*args, **options)

    monkeypatch.setattr(Decoder, "__init__", counting("loads", Decoder.__init__))
    monkeypatch.setattr(Decoder, "_run_model", counting("passes", Decoder._run_model))
    return counts


@pytest.mark.parametrize(
    ("dtype", "swept"), [("float32", SIBLINGS), ("bfloat16", ("probe.seed=1,0", "probe.c=0.1,0.01"))]
)
def test_four_jobs_run_the_passes_of_one_and_give_its_results(base, cli, work, no_report, dtype, swept):
    common = [*base, "-m", "anchor=question,random", "probe.refits=1", f"model.dtype={dtype}"]
    common += ["shard_size=96", "audit.float32_limit=16"] if dtype == "bfloat16" else []
    last = [f"{one.partition('=')[0]}={one.rpartition(',')[2]}" for one in swept]
    assert cli(*common, *last, "output_dir=alone").code == 0
    alone = work.copy()
    work.clear()
    assert cli(*common, *swept, "output_dir=together").code == 0
    assert alone["loads"] == (1 if dtype == "float32" else 2)  # its rounding is checked in float32
    assert alone["passes"] > 10
    assert work == alone

    assert len(list(Path("together/default/jobs").iterdir())) == 4
    files = [file.relative_to("alone") for file in Path("alone").glob("default/jobs/*/effects/*.parquet")]
    assert len(files) > 2
    for file in files:
        pd.testing.assert_frame_equal(pd.read_parquet("together" / file), pd.read_parquet("alone" / file))


def packs(base, *overrides):
    (grid,) = expand([*base, "launcher=slurm", *overrides], multirun=True)
    return plan_packs(make_plan(grid).pending)


def test_on_slurm_they_are_one_task_and_reach_the_node_together(base):
    found = packs(base, *SIBLINGS, "probe.site=mlp,residual")
    assert [{task.job.config.probe.site for task in pack} for pack in found] == [{"mlp"}, {"residual"}]
    first, *others = (task.job for task in found[0])
    on_node = RemoteJob.freeze(first).thaw()
    assert [job.name for job in on_node.siblings] == [job.name for job in others]
    assert len(others) == 3


def test_a_sibling_that_cannot_be_fitted_stops_no_other(base, cli, no_report):
    result = cli(*base, "-m", "probe.folds=3,500")
    assert result.code == 1
    assert "probe.folds" in result.err
    assert len(list(Path("outputs").glob("default/jobs/*/effects/*.parquet"))) == 1
