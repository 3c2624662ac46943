"""Checks of the place where a sweep will run. plan.py checks its models and data."""

import tempfile
from pathlib import Path

from anchoring.errors import UserError
from anchoring.sweep.cost.disk import disk_problems, nearest_existing
from anchoring.sweep.plan import Plan


def shared_problems(plan: Plan) -> list[str]:
    """What would stop any job, whichever the launcher."""
    folders = {plan.config.folder: "output_dir"} | {t.job.config.cache: "cache_dir" for t in plan.pending}
    problems = [problem for folder, key in folders.items() if (problem := unwritable(folder, key))][:1]
    problems = problems or disk_problems(plan)
    if plan.config.wandb.mode == "online":
        from anchoring.report.wandb.tracking import check_login

        try:
            check_login(plan.config.wandb)
        except UserError as error:
            problems.append(str(error))
    return problems


def unwritable(folder: Path, key: str) -> str | None:
    """Tries a real write, since permission bits miss quotas and read-only mounts. Leaves nothing behind."""
    try:
        with tempfile.TemporaryFile(dir=nearest_existing(folder), buffering=0) as file:
            file.write(b"?")
    except OSError as error:
        return f"Cannot write to {folder} ({error.strerror}): fix that, or choose another {key}."
    return None
