"""Making a job's damaged facts, examples and probes again, without changing what its results rest on."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.pipeline.prepare import prepare
from anchoring.pipeline.workspace import Workspace
from anchoring.store.checksums import checksum_path, has_checksum, matches
from anchoring.store.io import damage, write_checked
from anchoring.store.jobs import JobFolder

logger = logging.getLogger(__name__)


def repair(workspace: Workspace, job: Job, folder: JobFolder) -> None:
    """Replace each damaged or lost file, if making it again gives the very bytes that were saved.

    Another machine or batch size can round its way to other answers or probes, which the saved results
    would not belong to. The folder is then left as it is, and `UserError` says what to do.
    """
    broken = [path for path in folder.foundations if damage(path)]
    if not folder.has_results():  # nothing rests on them, so `prepare` may start afresh
        for path in broken:
            path.unlink(missing_ok=True)
            checksum_path(path).unlink(missing_ok=True)
        return
    if not broken:
        return
    for path in broken:
        if not has_checksum(path):
            raise _beyond_repair(path, folder, "it has no checksum to hold a new one to")
        logger.warning("%s is damaged or missing; making it again.", path)
    with TemporaryDirectory(prefix="anchoring-") as scratch:
        again = JobFolder(Path(scratch))
        for path in {folder.facts, folder.examples} - set(broken):
            write_checked(again.path / path.name, path.read_bytes())
        prepare(workspace, job, again)
        remade = {path: (again.path / path.name).read_bytes() for path in broken}
    for path, data in remade.items():
        only_checksum_damaged = path.is_file() and path.read_bytes() == data
        if not (matches(path, data) or only_checksum_damaged):
            raise _beyond_repair(path, folder, "making it again gave other bytes, as another machine can")
    for path, data in remade.items():
        write_checked(path, data)


def _beyond_repair(path: Path, folder: JobFolder, why: str) -> UserError:
    return UserError(
        f"{path} is {'damaged' if path.exists() else 'missing'}, the job's results rest on it, and {why}. "
        f"Nothing was changed: restore it from a copy, or move {folder.path} out of the sweep to run the "
        "job anew."
    )
