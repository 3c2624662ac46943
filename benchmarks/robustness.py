"""What the study `robustness` adds to the demo's job."""

from collections.abc import Iterator
from tempfile import TemporaryDirectory

from anchoring.pipeline.runner import run_job
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.plan import make_plan
from benchmarks.clock import Clock


def cost(overrides: list[str], clock: Clock) -> Iterator[tuple[str, str]]:
    """The demo from an empty cache, and then the study in the same folder. `dataset.limit` may be set."""
    with TemporaryDirectory() as folder:

        def seconds(*more: str) -> float:
            (grid,) = expand([f"output_dir={folder}", "experiment=demo", *overrides, *more])
            plan = make_plan(grid)
            job = plan.tasks[0].job
            return clock.timed(lambda: run_job(job, plan.sweep.job(job.name)))[0]

        without, added = seconds(), seconds("studies=[knockout,sources,robustness]")
    yield (
        "The demo with `robustness`",
        f"{(without + added) / without:.1f} times the job without it ({without:.0f} s + {added:.0f} s)",
    )
