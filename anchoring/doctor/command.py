"""The command: run the checks where the jobs would run, and print each finding as it comes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from anchoring.config import Config
from anchoring.doctor.findings import Finding, attempt
from anchoring.doctor.machine import check_logins, check_machine
from anchoring.doctor.node import check_node


def doctor(points: Sequence[Config]) -> int:
    """Check for the grid point with the most GPUs, in each dtype of the grid. Returns the exit code."""
    config = max(points, key=lambda point: (point.model.gpus, bool(point.model.quantization)))
    levels: Counter[str] = Counter()
    for finding in _findings(config, [point.model.dtype for point in points]):
        print(finding, flush=True)
        levels[finding.level] += 1
    print(f"\n{levels['ok']} ok, {levels['warn']} warned, {levels['fail']} failed.")
    return 1 if levels["fail"] else 0


def _findings(config: Config, dtypes: list[str]) -> Iterator[Finding]:
    if config.launcher.name == "local":
        yield from check_machine(config, dtypes)
        return
    print("On this machine, which submits the jobs:")
    yield from check_logins(config)
    print("\nOn a compute node:")
    yield from attempt("SLURM", partial(check_node, config, dtypes), "Check the launcher keys.")
