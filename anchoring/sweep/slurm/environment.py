"""The environment in which SLURM's commands are called."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from anchoring.config.launcher import SbatchOptions
from anchoring.sweep.slurm.options import GPU_COUNTS, RESERVED, conflict, given

_OF_AN_ALLOCATION = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "SBATCH_MEM_BIND", "CUDA_VISIBLE_DEVICES")
_OF_THE_SITE = (
    *("SLURM_CLUSTERS", "SLURM_CONF", "SLURM_DEBUG_FLAGS", "SLURM_EXIT_", "SLURM_HINT", "SLURM_JWT"),
    *("SLURM_TIME_FORMAT", "SLURM_UMASK"),
)
_OF_DISTRIBUTED_TORCH = ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_OPTION_OF = {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_TIMELIMIT": "time",
    "SLURM_HINT": "hint",
}
"""The variables that are not simply named after their option."""
_NEEDED_AS_THEY_ARE = (*RESERVED, "export", "open-mode")


def for_sbatch(options: SbatchOptions) -> dict[str, str]:
    """This process's environment, without what would change `options` or leak from an enclosing job.

    sbatch lets an `SBATCH_*` variable override the script's options, so one is kept only if it sets
    something that the job leaves open.
    """
    in_a_job = "SLURM_JOB_ID" in os.environ
    return {
        name: value
        for name, value in os.environ.items()
        if not (in_a_job and _is_of_an_allocation(name)) and not _overrides(name, value, options)
    }


def for_queries() -> dict[str, str]:
    """For `squeue` and `scancel`, without the user's default filters, which would hide jobs."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    if "SBATCH_CLUSTERS" in kept:  # ask the cluster to which sbatch sends the jobs
        kept["SLURM_CLUSTERS"] = kept["SBATCH_CLUSTERS"]
    return kept


@contextmanager
def applied(environment: dict[str, str]) -> Iterator[None]:
    """Hide the variables that `environment` lacks, since submitit calls sbatch in this process's own."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name not in environment}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _is_of_an_allocation(name: str) -> bool:
    return name in _OF_DISTRIBUTED_TORCH or (
        name.startswith(_OF_AN_ALLOCATION) and not name.startswith(_OF_THE_SITE)
    )


def _overrides(name: str, value: str, options: SbatchOptions) -> bool:
    if not name.startswith("SBATCH_") and name not in _OPTION_OF:
        return False
    option = _OPTION_OF.get(name) or name.removeprefix("SBATCH_").lower().replace("_", "-")
    if option in options or option in _NEEDED_AS_THEY_ARE:
        return True
    if option in GPU_COUNTS and any(options.get(count) for count in GPU_COUNTS):
        return True
    return any(conflict(option, ours, options | {option: value}) for ours in given(options))
