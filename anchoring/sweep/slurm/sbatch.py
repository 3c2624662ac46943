"""Calling sbatch: once as a trial, and then for real in the same environment."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anchoring.config import LauncherConfig
from anchoring.config.launcher import SbatchOptions
from anchoring.errors import UserError
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.slurm import environment
from anchoring.sweep.slurm.options import as_flags, given
from anchoring.sweep.slurm.setup import guarded
from anchoring.sweep.slurm.squeue import call, slurm_name

_ROOT = Path(__file__).parents[3]


def try_out(options: SbatchOptions) -> None:
    """SLURM itself checks the partition, account, QOS and resources, and queues nothing."""
    flags = ["--test-only", "--nodes=1", "--ntasks-per-node=1", *as_flags(options), "--wrap=true"]
    try:
        call("sbatch", *flags, env=environment.for_sbatch(options))
    except UserError as error:
        raise UserError(
            f"SLURM would refuse {' '.join(as_flags(options))}, so nothing was queued: check the launcher "
            f"keys, the model's resources and any SBATCH_* variables. {error}"
        ) from None


def sbatch(
    sweep: SweepFolder,
    launcher: LauncherConfig,
    options: SbatchOptions,
    calls: Sequence[Any],
    after: Sequence[str] = (),
    *,
    offline: bool = False,
) -> list[str]:
    """Queue `calls` as one array that starts when the jobs `after` have ended. Returns the SLURM ids."""
    import submitit
    from submitit.core.utils import FailedJobError

    setup = ["export HF_HUB_OFFLINE=1"] if offline else []
    if (_ROOT / "launch.py").exists():  # a clone need not be installed
        setup.append(f"export PYTHONPATH={shlex.quote(str(_ROOT))}${{PYTHONPATH:+:$PYTHONPATH}}")
    minutes, logs = int(options["time"] or 0), sweep.path / "slurm"
    executor = submitit.SlurmExecutor(logs, max_num_timeout=launcher.max_requeues)
    executor.update_parameters(
        job_name=slurm_name(sweep),
        time=minutes,
        signal_delay_s=min(90, 10 * minutes),
        dependency=":".join(["afterany", *after]) if after else None,
        array_parallelism=launcher.array_parallelism,
        ntasks_per_node=1,
        wckey=None,
        stderr_to_stdout=True,
        # srun does not always inherit the CPUs, nor what the setup lines export.
        srun_args=as_flags({"cpus-per-task": options["cpus-per-task"], "export": "ALL"}),
        setup=[*setup, *guarded(launcher.setup, logs)],
        additional_parameters={key.replace("-", "_"): value for key, value in given(options).items()},
    )
    try:
        with environment.applied(environment.for_sbatch(options)):
            return [job.job_id for job in executor.submit_array(calls)]
    except FailedJobError as error:
        raise UserError(f"sbatch failed, so nothing was queued: {' '.join(str(error).split())}") from None
    except OSError as error:
        raise UserError(
            f"Cannot write to {executor.folder} ({error.strerror}): nothing was queued."
        ) from None
