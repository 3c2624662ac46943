"""The command: run the checks here or in a short SLURM job, and print each finding as it comes."""

import json
import shutil
import sys
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from anchoring.config import Config, parse
from anchoring.doctor.checks import Finding, attempt, check_folders, check_hub, check_versions, check_wandb
from anchoring.job import Job
from anchoring.store.io import read_json, write_json
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.control import watch
from anchoring.sweep.hardware import on_gpu
from anchoring.sweep.plan import Task, choose_gpus
from anchoring.sweep.slurm.commands import call, sbatch, setup_failure, try_out
from anchoring.sweep.slurm.options import as_flags, job_options, reducer_options
from anchoring.sweep.status import slurm_log


def doctor(points: Sequence[Config]) -> int:
    """Check for the grid point with the most GPUs, in each dtype of the grid. Returns the exit code."""
    planned = map(_with_gpus, points)
    config = max(planned, key=lambda point: (point.model.gpus or 0, bool(point.model.quantization)))
    levels: Counter[str] = Counter()
    for finding in _findings(config, [point.model.dtype for point in points]):
        print(finding, flush=True)
        levels[finding.level] += 1
    print(f"\n{levels['ok']} ok, {levels['warn']} warned, {levels['fail']} failed.")
    return 1 if levels["fail"] else 0


def _with_gpus(point: Config) -> Config:
    """With the GPUs that its job would ask for, going by its preset's shape."""
    task = Task(Job((point,), "", "", dict.fromkeys(point.helpers, "")), shapes=[point.model.shape])
    return choose_gpus(task).config


def _findings(config: Config, dtypes: list[str]) -> Iterator[Finding]:
    if config.launcher.name == "local":
        yield from check_machine(config, dtypes)
        return
    print("On this machine, which submits the jobs:")
    yield from check_logins(config)
    print("\nOn a compute node:")
    yield from attempt("SLURM", partial(check_node, config, dtypes), "Check the launcher keys.")


_REINSTALL = "Install anchoring again, in a new environment."


def check_machine(config: Config, dtypes: Sequence[str], *, logins: bool = True) -> Iterator[Finding]:
    yield from attempt("versions", check_versions, _REINSTALL)
    yield from attempt("folders", partial(check_folders, config), "Check output_dir, cache_dir and HF_HOME.")
    if logins:
        yield from check_logins(config)
    yield from attempt("torch", partial(_check_hardware, config, dtypes), _REINSTALL)


def check_logins(config: Config) -> Iterator[Finding]:
    yield from attempt("hub", check_hub, _REINSTALL)
    yield from attempt("W&B", partial(check_wandb, config.wandb), _REINSTALL)


def _check_hardware(config: Config, dtypes: Sequence[str]) -> Iterator[Finding]:
    from anchoring.doctor.hardware import check_hardware  # a torch that cannot be imported is a finding too

    return check_hardware(config.device, dtypes, config.model.quantization)


_MINUTES = 10


@dataclass(frozen=True)
class RemoteCheck:
    frozen: str
    dtypes: Sequence[str]
    findings: Path

    def __call__(self) -> NoReturn:
        config = parse(Config, json.loads(self.frozen))
        found = []
        for finding in check_machine(config, self.dtypes, logins=not config.launcher.offline):
            print(finding, flush=True)  # the log then shows how far a job got that crashes
            found.append(asdict(finding))
        write_json(self.findings, found)
        sys.exit(0)


def check_node(config: Config, dtypes: Sequence[str]) -> Iterator[Finding]:
    """Queue the job, and wait for its findings. Its folder is removed unless it left none."""
    options = job_options(config, _MINUTES)
    for trial in (options, reducer_options(config.launcher)):
        try_out(trial)
    scratch = SweepFolder(Path(config.output_dir).expanduser().absolute() / f".doctor-{uuid.uuid4().hex[:8]}")
    findings = scratch.path / "findings.json"
    config = replace(config, device="cuda") if on_gpu(config) else config
    check = RemoteCheck(json.dumps(asdict(config)), dtypes, findings)
    (id,) = sbatch(scratch, config.launcher, options, [check])
    try:
        text = f"queued job {id} ({' '.join(as_flags(options))}). Waiting for it; Ctrl-C cancels it"
        yield Finding("ok", "SLURM", text)
        *_, entries = watch(scratch)
    except BaseException:
        call("scancel", id)
        raise
    ending = entries[id].state if id in entries else "no longer listed"
    if findings.name in (path.name for path in scratch.path.iterdir()):  # listing refreshes NFS's cache
        yield from (Finding(**finding) for finding in read_json(findings))
        shutil.rmtree(scratch.path, ignore_errors=True)
    elif (log := slurm_log(scratch, id)).exists():
        reason = setup_failure(log.parent, id) or f"It ended as {ending}, and its log says why."
        yield Finding("fail", "node", f"{reason} (log: {log})")
    else:
        remedy = (
            f"Unless it was cancelled, the node cannot write to {scratch.path}: choose a shared output_dir."
        )
        yield Finding("fail", "node", f"The job ended as {ending} and left no log. {remedy}")
