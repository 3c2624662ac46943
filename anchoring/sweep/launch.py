"""Handing a grid to its launcher."""

from collections.abc import Callable

from anchoring.errors import UserError
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.compose.grid import Grid
from anchoring.sweep.console import complain
from anchoring.sweep.local import run_locally
from anchoring.sweep.plan import make_plan
from anchoring.sweep.record import as_yaml
from anchoring.sweep.slurm.submit import submit


def launch(grid: Grid, *, dry_run: bool = False, on_problem: Callable[[str], None] = complain) -> int:
    """Run or submit the jobs, and return the exit code. `on_problem` is told why a local one failed."""
    launchers = {point.launcher.name for point in grid.points}
    if len(launchers) > 1:
        raise UserError("One sweep has one launcher: choose launcher=local or launcher=slurm.")
    SweepFolder(grid.points[0].folder).require_launchable()
    plan = make_plan(grid, fetch=not dry_run)
    if dry_run:
        from anchoring.sweep.preview import preview

        return preview(plan)
    return submit(plan) if launchers == {"slurm"} else run_locally(plan, on_problem)


def show_config(grids: list[Grid]) -> str:
    points = [point for grid in grids for point in grid.points]
    axes = [f"{key}={','.join(map(str, grids[0].axes[key]))}" for key in grids[0].swept]
    return as_yaml(points[0], [f"The first of {len(points)} grid points.", *axes] if len(points) > 1 else [])
