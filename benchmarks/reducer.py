"""The reducer's time and memory on a synthetic full grid: `python -m benchmarks.reducer`."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.memory import peak_gb

DEPTHS = {
    "Llama-3.2-1B": 16,
    "Llama-3.2-3B": 28,
    "Llama-3.2-3B-Instruct": 28,
    "Llama-3-8B": 32,
    "Llama-3-8B-Instruct": 32,
    "Llama-3-70B": 80,
    "Mistral-7B-v0.1": 32,
    "Mistral-7B-v0.3": 32,
    "Mistral-7B-Instruct-v0.1": 32,
    "Mistral-7B-Instruct-v0.3": 32,
    "Qwen3-8B": 36,
    "Qwen3-32B": 64,
}
DATASETS = ("PopQA", "TriviaQA", "HotpotQA", "NQ")


def measure(examples: int = 4000, wandb_mode: str = "offline") -> dict[str, Any]:
    """12 models × 4 data sets × 2 anchors. The reducer runs in a new process, and its imports count."""
    with tempfile.TemporaryDirectory() as folder:
        _in_new_process(_write_grid, Path(folder), examples)
        return _in_new_process(_reduce, Path(folder), wandb_mode)


def _in_new_process(function: Any, *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def _write_grid(folder: Path, examples: int) -> None:
    from tests.report.synthetic import make_job, noisy, register, save_job

    jobs = [make_job(model, dataset) for model in DEPTHS for dataset in DATASETS]
    sweep = register(folder, jobs)
    for job in jobs:
        save_job(sweep, job, examples, DEPTHS[job.config.model.name], values=noisy)


def _reduce(folder: Path, wandb_mode: Any) -> dict[str, Any]:
    start = time.perf_counter()
    from anchoring.config import PlotConfig, WandbConfig
    from anchoring.report.build import build_report

    os.environ["WANDB_DATA_DIR"] = os.environ["WANDB_CACHE_DIR"] = str(folder / "wandb")
    outcome = build_report([folder], PlotConfig(), WandbConfig(mode=wandb_mode))
    seconds = time.perf_counter() - start
    assert not outcome.missing, outcome.missing
    return {"seconds": seconds, "cpu_seconds": time.process_time(), "peak_gb": peak_gb()}
