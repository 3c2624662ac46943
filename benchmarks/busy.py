"""Generation and passes beside one busy process, with OpenMP's own spin count and with ours.

OpenMP reads its settings as it loads, so each is measured in a new process: this file, run as a script.
To try another count, set GOMP_SPINCOUNT for the benchmark. The machine must be otherwise quiet.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from time import perf_counter

import torch

from anchoring.lm.engine.edits import Knockout
from anchoring.pipeline.answers import complete
from anchoring.sweep.compose.grid import expand
from benchmarks.clock import Clock
from benchmarks.workload import load_workload

_OPENMP_DEFAULT = "300000"
_QUESTIONS = 24
_SECONDS = 8


def lines(overrides: list[str]) -> Iterator[tuple[str, str]]:
    ours = os.environ.get("GOMP_SPINCOUNT")
    if ours is None or torch.get_num_threads() == 1:
        yield "A busy machine", "not run: it needs several threads, and no OMP_WAIT_POLICY"
        return
    measured = {spins: _in_a_new_process(spins, overrides) for spins in (_OPENMP_DEFAULT, ours)}
    base = measured[_OPENMP_DEFAULT][0]
    for spins, (quiet, busy) in measured.items():
        yield (
            f"GOMP_SPINCOUNT={spins}, against a quiet machine with OpenMP's default",
            f"quiet {quiet / base:.2f}×, beside one busy process {busy / base:.2f}× "
            f"({quiet:.1f} s, {busy:.1f} s)",
        )


def _in_a_new_process(spins: str, overrides: list[str]) -> list[float]:
    command = [sys.executable, "-m", "benchmarks.busy", *overrides]
    printed = subprocess.check_output(command, env=os.environ | {"GOMP_SPINCOUNT": spins}, text=True)
    return [float(seconds) for seconds in printed.split()[-2:]]


def _mean_seconds(run: Callable[[], None]) -> float:
    start, count = perf_counter(), 0
    while perf_counter() - start < _SECONDS:
        run()
        count += 1
    return (perf_counter() - start) / count


def _measure(overrides: list[str]) -> None:
    """Print the seconds of a small job's work on the model: on a quiet machine, and then on a busy one."""
    config = expand([*overrides, "device=cpu"])[0].points[0]
    work = load_workload(config, _QUESTIONS, Clock(), random_weights=False)
    decoder = work.checkpoint.decoder

    def job() -> None:
        complete(work.checkpoint, work.prompter, work.prompts)
        for edit in (None, Knockout(range(len(decoder.layers)))):
            decoder.read(work.rows, "mlp", edit)

    job()
    print(_mean_seconds(job))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            print(_mean_seconds(job))
        finally:
            other.kill()


if __name__ == "__main__":
    _measure(sys.argv[1:])
