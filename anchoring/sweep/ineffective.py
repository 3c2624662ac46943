"""Warning about overrides that have no effect.

Two settings count as the same if the jobs that they lead to would compute the same results.
"""

import logging
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from itertools import combinations
from typing import Any

from anchoring.config import Config, flatten
from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.naming import digest
from anchoring.plugins import KNOCKOUT, config_from, config_values, settings_types, studies
from anchoring.sweep.compose.grid import Grid
from anchoring.sweep.compose.overrides import RESET, assign

log = logging.getLogger(__name__)

_RESOURCES = (
    *("device", "batch_tokens", "shard_size", "cache_dir", "launcher", "plot", "wandb"),
    *("model.gpus", "model.mem_gb", "model.timeout_min", "model.offload", "llm.concurrency"),
)
_LABELS = ("model", "dataset", "prompt")
_WHEN_IT_COUNTS = {
    "layers.width": "It counts only with layers=window, and without layers.start or layers.stop.",
    "layers": "It counts only with the knockout among the studies; layers.start or stop replaces a preset.",
    "anchor": "It counts only with the knockout among the studies; anchor.name replaces a preset.",
    "llm": "It counts only with grader=llm or spans=llm.",
    "reader": "It counts only with prompt.answer_span=reader or gold, or with the study robustness.",
    "nli": "It counts only with grader=nli.",
}


def warn_of_ineffective(grid: Grid) -> None:
    """Warn of each override that changes no result. Refuse one that would mislabel a data set's results."""
    if "dataset" in grid.swept:
        for key in ("dataset.path", "dataset.id"):
            if any(value not in (None, RESET) for value in grid.axes.get(key, ())):
                names, source = _listed(grid.axes["dataset"]), "file" if key == "dataset.path" else "hub"
                raise UserError(
                    f"{key} replaces the rows of every data set in dataset={names}, so one source would be "
                    f"reported as several. Use dataset={source} and sweep {key}, or set data_dir to a folder "
                    "with a copy of each."
                )
    unused_prompts = (text for point in grid.points for text in point.prompt.warnings(point.model.chat))
    for text in dict.fromkeys(unused_prompts):
        log.warning("%s", text)
    for key in grid.axes:
        if message := _same_work(grid, key) if key in grid.swept else _no_effect(grid, key):
            log.warning("%s", message)


def _same_work(grid: Grid, key: str) -> str | None:
    """A warning if two values of a swept key lead to the same jobs, whatever the other keys are."""
    if _under(key, _RESOURCES):
        return (
            f"{key} changes no result, so its values share one job, which uses the first. "
            f"To run each, put it in the name: 'name=run-${{{key}}}'."
        )
    work: dict[int, set[Hashable]] = defaultdict(set)
    values = grid.axes[key]
    for point, settings in zip(grid.points, grid.settings, strict=True):
        if key in settings:
            work[values.index(settings[key])].add(_work(point))
    same = {at for pair in combinations(work, 2) if work[pair[0]] == work[pair[1]] for at in pair}
    if not same:
        return None
    repeated = _listed([values[at] for at in sorted(same)])
    return f"{key}={repeated} lead to the same work, so they compare nothing. {_hint(grid, key)}".strip()


def _no_effect(grid: Grid, key: str) -> str | None:
    """A warning if resetting the key changes no job. Only keys that depend on other keys are tried."""
    if key.startswith("launcher.") and key != "launcher.name" and grid.points[0].launcher.name == "local":
        return f"{key} has no effect, since the jobs run here: add launcher=slurm."
    if not _under(key, (*_WHEN_IT_COUNTS, *_study_names(), *settings_types())):
        return None
    leaf = f"{key}.name" if key in ("anchor", "layers") else key
    for point in grid.points:
        values = config_values(point)
        try:
            default = config_from(assign(values, leaf, RESET))
        except UserError:  # the other keys are not valid without it
            return None
        if flatten(config_values(default)) == flatten(values) or _work(default) != _work(point):
            return None
    return f"{key}={_listed(grid.axes[key])} has no effect. {_hint(grid, key)}"


def _work(point: Config) -> Hashable:
    """What a point would compute, whatever it is called. Ids and paths stand in for commits."""
    dataset, helpers = point.dataset, {key: f"{one.id}@{one.revision}" for key, one in point.helpers.items()}
    rows = dataset.path or f"{dataset.hub or dataset.name}@{dataset.revision} {point.data_dir}"
    model = point.model
    job = Job(
        (point,), f"{model.id}@{model.revision} {model.adapter}@{model.adapter_revision}", rows, helpers
    )
    settings = {key: value for key, value in job.settings.items() if key not in _LABELS}
    # Kept apart from the cuts that other studies need, which may happen to include the chosen one.
    chosen = replace(job, points=(replace(point, studies=tuple({KNOCKOUT} & set(point.studies))),)).cuts
    results = [*job.result_names, *(check.name for check in job.checks(model.dtype))]
    return digest(settings), frozenset(results), frozenset(cut.name for cut in chosen)


def _hint(grid: Grid, key: str) -> str:
    prefix = key.split(".")[0]
    if hint := _WHEN_IT_COUNTS.get(key) or _WHEN_IT_COUNTS.get(prefix):
        return hint
    if prefix in _study_names():
        return f"It counts only with {prefix} among the studies."
    if prefix in settings_types():
        return f"It counts only when one of the studies uses {prefix}."
    overriding = [other for other in grid.axes if other.startswith(f"{key}.")]
    return f"{' and '.join(overriding)} replaces what each would set." if overriding else ""


def _study_names() -> list[str]:
    return [study.name for study in studies()]


def _under(key: str, prefixes: tuple[str, ...]) -> bool:
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)


def _listed(values: list[Any]) -> str:
    return ",".join("null" if value in (None, RESET) else str(value) for value in values)
