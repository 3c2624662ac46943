"""Running the checks in a short SLURM job, which is submitted as a sweep's jobs are."""

import json
import shutil
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NoReturn

from anchoring.config import Config, parse
from anchoring.doctor.findings import Finding
from anchoring.doctor.machine import check_machine
from anchoring.store.io import read_json, write_json
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.slurm.control import patient_snapshot
from anchoring.sweep.slurm.options import as_flags, job_options, reducer_options
from anchoring.sweep.slurm.resources import on_gpu
from anchoring.sweep.slurm.sbatch import sbatch, try_out
from anchoring.sweep.slurm.setup import setup_failure
from anchoring.sweep.slurm.squeue import active_ids, call
from anchoring.sweep.status import slurm_log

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
        ending = _wait(scratch, id)
    except BaseException:
        call("scancel", id)
        raise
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


def _wait(scratch: SweepFolder, id: str) -> str:
    """Returns the job's last state."""
    start = time.monotonic()
    while active_ids(entries := patient_snapshot(scratch)):
        time.sleep(min(30, 1 + (time.monotonic() - start) / 60))
    return entries[id].state if id in entries else "no longer listed"
