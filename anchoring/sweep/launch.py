"""What the commands do with a grid: launch it, show its config, or download its models and data sets."""

import logging
from collections.abc import Callable

from anchoring.errors import UserError
from anchoring.lm.loading import hub
from anchoring.naming import METHOD_VERSION
from anchoring.store.io import read_once
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.compose.grid import Grid
from anchoring.sweep.console import complain, count
from anchoring.sweep.local import run_locally
from anchoring.sweep.plan import UNRESOLVED, Plan, make_plan, models
from anchoring.sweep.preview import preview
from anchoring.sweep.prompts import show_prompts
from anchoring.sweep.record import as_yaml
from anchoring.sweep.submit import submit

log = logging.getLogger(__name__)


def launch(grid: Grid, *, dry_run: bool = False, on_problem: Callable[[str], None] = complain) -> int:
    """Run or submit the jobs, and return the exit code. `on_problem` is told why a local one failed."""
    launchers = {point.launcher.name for point in grid.points}
    if len(launchers) > 1:
        raise UserError("One sweep has one launcher: choose launcher=local or launcher=slurm.")
    SweepFolder(grid.points[0].folder).require_launchable()
    _warn_of_other_method_versions(SweepFolder(grid.points[0].folder))
    if dry_run:
        with read_once():
            return preview(make_plan(grid, fetch=False))
    plan = make_plan(grid)
    if launchers != {"slurm"}:
        return run_locally(plan, on_problem)
    show_prompts(plan)
    return submit(plan)


def _warn_of_other_method_versions(sweep: SweepFolder) -> None:
    """Say why a rerun after an upgrade computes every job again."""
    jobs = sweep.read()["jobs"] if sweep.exists else {}
    saved = [
        job["settings"].get("method_version") for name, job in jobs.items() if sweep.job(name).has_results()
    ]
    if others := [str(version) for version in saved if version != METHOD_VERSION]:
        log.warning(
            "%s has results of method version %s in %s, and this release has version %s: they are kept but "
            "not reused, and the report shows both. For a separate folder, choose another name.",
            sweep.path,
            " and ".join(sorted(set(others))),
            count(len(others), "job"),
            METHOD_VERSION,
        )


def show_config(grids: list[Grid]) -> str:
    points = [point for grid in grids for point in grid.points]
    axes = [f"{key}={','.join(map(str, grids[0].axes[key]))}" for key in grids[0].swept]
    return as_yaml(points[0], [f"The first of {len(points)} grid points.", *axes] if len(points) > 1 else [])


def prefetch(plan: Plan) -> int:
    """Fetch all that can be had. Making the plan has already read, and so fetched, each data set."""
    problems = plan.problems
    wanted = {(model.id, commit): model for task in plan.pending for model, commit in models(task.job)}
    for (id, commit), model in wanted.items():
        if commit.startswith(UNRESOLVED):
            continue
        try:
            name = f"{id} with {model.adapter}" if model.adapter else id
            print(f"{name}: {hub.download(model, commit)}", flush=True)
        except UserError as error:
            problems.append(str(error))
    for problem in dict.fromkeys(problems):
        complain(problem)
    if not problems:
        print("Every model and data set that the sweep still needs is on disk.")
    return 1 if problems else 0
