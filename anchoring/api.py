"""Running a sweep from Python. `cli.py` does the same for the shell."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchoring.errors import UserError
from anchoring.sweep.compose.grid import Grid, expand
from anchoring.sweep.console import logging_to_console
from anchoring.sweep.launch import launch

if TYPE_CHECKING:
    from anchoring.report.results import Results

_CHOOSE_A_MODEL = ("model", "model.id", "model.revision", "model.adapter", "model.quantization")


def run(
    *overrides: str, model: Any = None, tokenizer: Any = None, config_dir: str | Path | None = None
) -> "Results | None":
    """Run what the `anchoring` command would, and return the results. Finished jobs are not run again.

    Args:
        overrides: The command line's `key=value` arguments, one to a string. A sweep such as
            `"anchor=question,random"` needs no `"-m"`.
        model: A transformers causal language model that is already loaded, to use instead of `model.id`.
            It stays on its devices, and is as it was when the call ends. Its weights identify it, so a
            fine-tuned copy gets jobs of its own.
        tokenizer: That model's tokenizer.
        config_dir: A folder of your own YAML, as for `--config-dir`.

    Returns:
        What `load_results` gives for the results folder. With `launcher=slurm`, None while the submitted
        jobs have yet to run; `launcher.wait=true` waits for them.

    Raises:
        UserError: An argument is wrong, or a job failed. The other jobs' results are saved.
    """
    arguments = _arguments(overrides)
    if not isinstance(config_dir, str | os.PathLike | None):
        raise UserError(f"config_dir must be a folder's path, and got {type(config_dir).__name__}.")
    folder = None if config_dir is None else Path(config_dir).expanduser()
    grids = expand(arguments, multirun=True, config_dir=folder)
    problems: list[str] = []
    with logging_to_console(), ExitStack() as stack:
        if model is not None or tokenizer is not None:
            selecting = stack.enter_context(_borrow(model, tokenizer, grids))
            grids = expand([*arguments, *selecting], multirun=True, config_dir=folder)
        if any(point.launcher.name == "local" for grid in grids for point in grid.points):
            stack.enter_context(_torch_settings_for_jobs())
        codes = [launch(grid, on_problem=problems.append) for grid in grids]
    if any(codes):
        raise UserError("\n".join(problems) or "Not every job could be submitted: the reasons are above.")
    return _results(grids)


def _arguments(overrides: Sequence[Any]) -> list[str]:
    for override in overrides:
        if not isinstance(override, str):
            raise UserError(
                f'Each override is a string such as "dataset.limit=500", and got {type(override).__name__}: '
                "pass a list as *overrides, and a loaded model as model=model."
            )
    arguments = [override for override in overrides if override not in ("-m", "--multirun")]
    if flags := [argument for argument in arguments if argument.startswith("-")]:
        raise UserError(f"{flags[0]} is an option of the command line: run() takes only key=value overrides.")
    return arguments


@contextmanager
def _borrow(model: Any, tokenizer: Any, grids: list[Grid]) -> Iterator[list[str]]:
    """Yields the overrides that select the loaded model."""
    if model is None:
        raise UserError("tokenizer= goes with a loaded model: pass model= too, or leave it out.")
    if isinstance(model, str | os.PathLike):
        raise UserError(f'model= takes a loaded model: to name one, pass the override "model.id={model}".')
    from anchoring.lm.loading.loaded import LoadedModel

    loaded = LoadedModel(model, tokenizer)
    for grid in grids:
        _refuse_conflicts(grid, loaded.dtype)
    with loaded.borrowed(loaded.fingerprint()) as config:
        yield [f"model.id={config.id}", f"model.dtype={config.dtype}"]


def _refuse_conflicts(grid: Grid, dtype: str) -> None:
    if any(point.launcher.name != "local" for point in grid.points):
        raise UserError(
            "A loaded model lives in this process, which SLURM jobs cannot reach: use launcher=local, "
            "or save the model with save_pretrained and name its folder in model.id."
        )
    if keys := [key for key in _CHOOSE_A_MODEL if key in grid.axes]:
        raise UserError(
            f"The overrides or their experiment set {keys[0]}, and model= gives a loaded model: "
            "leave out one of the two."
        )
    if others := [value for value in grid.axes.get("model.dtype", []) if value not in ("auto", dtype)]:
        raise UserError(
            f"model.dtype={others[0]} conflicts with the loaded model, which is used as it is, in {dtype}: "
            "leave the key out, or load the model in that precision."
        )


@contextmanager
def _torch_settings_for_jobs() -> Iterator[None]:
    """Jobs change torch's settings, and some need gradients even if the caller has turned them off."""
    import torch

    from anchoring.lm.engine import torch_settings

    with torch_settings.applied(), torch.inference_mode(False), torch.enable_grad():
        yield


def _results(grids: list[Grid]) -> "Results | None":
    from anchoring.report.results import load_results
    from anchoring.store.sweeps import SweepFolder

    for grid in grids:
        sweep = SweepFolder(grid.points[0].folder)
        if grid.points[0].launcher.name != "local" and not all(
            sweep.job(name).has(job["cells"], job["studies"]) for name, job in sweep.read()["jobs"].items()
        ):
            return None
    return load_results(*(grid.points[0].folder for grid in grids))
