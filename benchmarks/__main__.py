"""Prints the table in docs/performance.md. Overrides are `anchoring`'s: model=…, device=…, dataset=…"""

import argparse
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import torch
from threadpoolctl import threadpool_limits

from anchoring.config import Config
from anchoring.errors import UserError
from anchoring.lm.loading.checkpoint import resolve_device, resolve_dtype
from anchoring.sweep.compose.grid import expand
from benchmarks import against_plan, busy, counts, job, long_rows, passes, probes, reducer, robustness, runs
from benchmarks.clock import Clock
from benchmarks.workload import load_workload

ON_TOKENS = {
    "arithmetic": passes.arithmetic,
    "generation": passes.generation,
    "window": passes.window,
    "per_layer": passes.against_a_pass_per_layer,
    "long_rows": long_rows.lines,
    "peers": passes.against_peers,
}
WHOLE_RUNS = {"probe_share": runs.probe_share, "scaling": runs.scaling, "busy": busy.lines}
JOBS = {"free_job": "free", "short_job": "short"}
PARTS = [*JOBS, *ON_TOKENS, "counts", *WHOLE_RUNS, "robustness", "against_plan", "probes_70b", "reducer"]
_NEEDS_ANSWERS = "not run: random weights give no right answers to fit probes on"


def lines(options: argparse.Namespace, config: Config) -> Iterator[tuple[str, str]]:
    wanted, clock = options.only or PARTS, Clock(options.cpu_time)
    device = resolve_device(config.device)
    where = (
        torch.cuda.get_device_name() if device.type == "cuda" else f"CPU threads: {torch.get_num_threads()}"
    )
    yield (
        "Set-up",
        f"{config.model.name}, {resolve_dtype(config.model.dtype, device)}, {config.dataset.title}, {where}, "
        f"{'CPU' if clock.cpu_time else 'wall'} time; {options.questions} questions in a job, and "
        f"{options.pass_questions} in the other rows",
    )
    for name, prompt in JOBS.items():
        if name in wanted and options.random_weights:
            yield name, _NEEDS_ANSWERS
        elif name in wanted:
            yield from job.against_a_script(options.overrides, prompt, options.questions, clock)
    if parts := [part for name, part in ON_TOKENS.items() if name in wanted]:
        work = load_workload(config, options.pass_questions, clock, random_weights=options.random_weights)
        for part in parts:
            yield from part(work)
        work.checkpoint.unload()
    if "counts" in wanted:
        yield from counts.lines()
    for name, whole in WHOLE_RUNS.items():
        if name in wanted and options.random_weights:
            yield name, _NEEDS_ANSWERS
        elif name in wanted:
            yield from whole(options.overrides)
    if "robustness" in wanted and options.random_weights:
        yield "robustness", _NEEDS_ANSWERS
    elif "robustness" in wanted:
        yield from robustness.cost(options.overrides, clock)
    if "against_plan" in wanted and not config.model.shape:
        yield "against_plan", "not run: it needs a preset's shape"
    elif "against_plan" in wanted:
        yield from against_plan.lines(options.overrides, config, options.questions)
    if "probes_70b" in wanted:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak = pool.submit(probes.measure, config.device).result()
        yield "Probes at the 70B's shape", f"{peak:.2f} GB, {seconds:.0f} s"
    if "reducer" in wanted:
        found = reducer.measure()
        yield "Reducer on a full grid", f"{found['seconds']:.0f} s, {found['peak_gb']:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument(
        "--random-weights", action="store_true", help="a preset's real shape, with no download"
    )
    parser.add_argument("--questions", type=int, default=256, help="how many a whole job has")
    parser.add_argument("--pass-questions", type=int, default=256, help="how many single passes are timed on")
    parser.add_argument(
        "--cpu-time", action="store_true", help="CPU seconds on one thread, for a busy machine"
    )
    parser.add_argument("--only", action="append", choices=PARTS, help="run this part; may be repeated")
    options = parser.parse_intermixed_args()
    if options.cpu_time:
        torch.set_num_threads(1)
        threadpool_limits(1)
    try:
        config = expand(options.overrides)[0].points[0]
        if options.cpu_time and resolve_device(config.device).type != "cpu":
            raise UserError("--cpu-time would leave out the GPU's work: drop it, or set device=cpu.")
        print("| What | Measured |\n|---|---|")
        for what, measured in lines(options, config):
            print(f"| {what} | {measured} |", flush=True)
    except UserError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
