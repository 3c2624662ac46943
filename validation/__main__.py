"""Prints the tables in docs/statistics.md."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import get_args

import pandas as pd
from tqdm import tqdm

from anchoring.config.method import ProbeKind
from validation import answering, real, scores
from validation.job import tables_of, with_claims
from validation.worlds import EQUAL_CUTS, NO_SIGNAL, TRUTH, WORLDS, Sample, Simulated

_FIRST_SEED = 1000


def run(
    sample: Sample | answering.Answering, world: str, probe: str, saved: Path, **settings: object
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One run's estimates and claims. They are saved, so that an interrupted validation resumes."""
    files = [saved.with_suffix(f".{probe}.{part}.csv") for part in ("estimates", "claims")]
    if not files[-1].exists():
        tables = tables_of(sample, probe={"kind": probe}, **settings)
        saved.parent.mkdir(parents=True, exist_ok=True)
        scores.estimates_of(tables).to_csv(files[0], index=False)
        tables.get("claims", pd.DataFrame(columns=["claim"])).to_csv(files[1], index=False)
    estimates, claims = (pd.read_csv(file).assign(world=world) for file in files)
    return estimates, claims


def repeat(
    one: Callable[[str, int], tuple[pd.DataFrame, pd.DataFrame]], worlds: Sequence[str], n: int, runs: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The estimates and claims of `one(world, seed)`, for `runs` seeds in each world."""
    found = [one(world, seed) for seed in tqdm(range(runs), f"n = {n}") for world in worlds]
    estimates, claims = (pd.concat(part, ignore_index=True) for part in zip(*found, strict=True))
    return estimates, claims


def simulate(n: int, runs: int, probe: str, folder: Path) -> None:
    def one(world: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        saved = folder / f"{world}-{n}-{seed}"
        return run(Simulated(world, n, _FIRST_SEED + seed), world, probe, saved, **with_claims(world))

    estimates, claims = repeat(one, WORLDS, n, runs)
    print(f"\n## n = {n}, {runs} runs of each world\n")
    show(scores.coverage(estimates))
    show(scores.verdict_rates(claims, WORLDS, TRUTH))
    false_alarms("With no signal, AUCs that exclude 50", estimates, NO_SIGNAL, "jobs", 50)
    false_alarms("With equal cuts, excesses that exclude 0", estimates, EQUAL_CUTS, "control", 0)


def simulate_answering(n: int, runs: int, probe: str, folder: Path) -> None:
    def one(world: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        saved = folder / f"answering-{world}-{n}-{seed}"
        return run(
            answering.Answering(world, n, _FIRST_SEED + seed), world, probe, saved, **answering.STUDIES
        )

    estimates, claims = repeat(one, answering.WORLDS, n, runs)
    print(f"\n## Candidates and restatement: n = {n}, {runs} runs of each world\n")
    show(scores.coverage(estimates))
    show(scores.verdict_rates(claims, answering.WORLDS, answering.TRUTH))


def resample(splits: int, overrides: list[str], probe: str, folder: Path) -> None:
    """Each split is a world of its own, since only the samples of one split are independent."""
    whole = real.record(overrides)
    found = [
        run(sample, str(at // real.PARTS), probe, folder / f"real-{at}")[0]
        for at, sample in enumerate(real.samples(whole, splits))
    ]
    print(f"\n## The demo's activations: {splits} splits into {real.PARTS} disjoint samples\n")
    show(scores.coverage(pd.concat(found, ignore_index=True)))
    shuffled = [
        run(sample, NO_SIGNAL, probe, folder / f"shuffled-{at}")[0]
        for at, sample in enumerate(real.samples(whole, splits, shuffled=True))
    ]
    false_alarms("With shuffled labels, AUCs that exclude 50", pd.concat(shuffled), NO_SIGNAL, "jobs", 50)


def false_alarms(what: str, estimates: pd.DataFrame, world: str, table: str, value: float) -> None:
    print(
        "{}: {} of {}".format(what, *scores.excluding(estimates[estimates["world"] == world], table, value))
    )


def show(table: pd.DataFrame) -> None:
    lines = [["", *table], ["---"] * (1 + table.shape[1]), *table.round(2).itertuples()]
    print(*(f"| {' | '.join(map(str, line))} |" for line in lines), "", sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m validation", description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for the demo's job, with --real")
    parser.add_argument("--sizes", default="500:16,4000:4", help="each n with its runs of every world")
    parser.add_argument("--real", type=int, metavar="SPLITS", help="use the demo's activations instead")
    parser.add_argument(
        "--answering", action="store_true", help="simulate candidates and restatement instead"
    )
    parser.add_argument("--probe", choices=get_args(ProbeKind), default="tuned", help="the kind of probe")
    parser.add_argument("--folder", type=Path, default="outputs/validation", help="delete it to start anew")
    options = parser.parse_intermixed_args()
    if options.real:
        return resample(options.real, options.overrides, options.probe, options.folder)
    for size in options.sizes.split(","):
        n, runs = map(int, size.split(":"))
        (simulate_answering if options.answering else simulate)(n, runs, options.probe, options.folder)


if __name__ == "__main__":
    main()
