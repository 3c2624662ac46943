"""Prints the table in docs/performance.md. Overrides are `anchoring`'s: model=…, device=…, dataset=…"""

import argparse
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import torch

from anchoring.config import Config
from anchoring.errors import UserError
from anchoring.sweep.compose.grid import expand
from benchmarks import passes, probes, reducer, runs
from benchmarks.workload import load_workload

ON_TOKENS = {
    "arithmetic": passes.arithmetic,
    "generation": passes.generation,
    "window": passes.window,
    "per_layer": passes.against_a_pass_per_layer,
    "peers": passes.against_peers,
}
WHOLE_RUNS = {"probe_share": runs.probe_share, "scaling": runs.scaling}
PARTS = [*ON_TOKENS, *WHOLE_RUNS, "probes_70b", "reducer"]


def lines(options: argparse.Namespace, config: Config) -> Iterator[tuple[str, str]]:
    wanted = options.only or PARTS
    if parts := [part for name, part in ON_TOKENS.items() if name in wanted]:
        work = load_workload(config, options.questions, random_weights=options.random_weights)
        device = work.checkpoint.device
        where = (
            torch.cuda.get_device_name()
            if device.type == "cuda"
            else f"{torch.get_num_threads()} CPU threads"
        )
        yield (
            "Set-up",
            f"{config.model.name}, {work.checkpoint.dtype}, {where}, "
            f"{len(work.rows)} questions of {config.dataset.title}",
        )
        for part in parts:
            yield from part(work)
        work.checkpoint.unload()
    for name, whole in WHOLE_RUNS.items():
        if name in wanted and options.random_weights:
            yield name, "not run: random weights give no right answers to fit probes on"
        elif name in wanted:
            yield from whole(options.overrides)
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
    parser.add_argument("--questions", type=int, default=256, help="how many the passes are timed on")
    parser.add_argument("--only", action="append", choices=PARTS, help="run this part; may be repeated")
    options = parser.parse_intermixed_args()
    try:
        config = expand(options.overrides)[0].points[0]
        print("| What | Measured |\n|---|---|")
        for what, measured in lines(options, config):
            print(f"| {what} | {measured} |", flush=True)
    except UserError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
