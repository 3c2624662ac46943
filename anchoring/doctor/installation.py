"""The installed packages, and the folders that a sweep writes to."""

import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from anchoring.config import Config
from anchoring.doctor.findings import Finding
from anchoring.sweep.checks import nearest_existing, unwritable
from anchoring.sweep.record import versions

_LITTLE_SPACE_GB = 10


def check_versions() -> Iterator[Finding]:
    unmet = [needed for needed in _requirements() if not _is_met(needed)]
    found = ", ".join(f"{name} {version}" for name, version in versions().items())
    if unmet:
        install = " ".join(f"'{needed}'" for needed in unmet)
        yield Finding(
            "fail", "versions", f"{found}. Some are missing or do not fit: run `pip install {install}`."
        )
    else:
        yield Finding("ok", "versions", found)


def _requirements() -> list[Requirement]:
    try:
        listed = map(Requirement, metadata.requires("anchoring") or [])
    except metadata.PackageNotFoundError:  # a clone that is not installed
        return []
    return [needed for needed in listed if not needed.marker or needed.marker.evaluate({"extra": ""})]


def _is_met(needed: Requirement) -> bool:
    try:
        return needed.specifier.contains(metadata.version(needed.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def check_folders(config: Config) -> Iterator[Finding]:
    from huggingface_hub import constants

    folders = {
        "output_dir": config.folder,
        "cache_dir": config.cache,
        "HF_HOME": Path(constants.HF_HUB_CACHE),
    }
    for key, folder in folders.items():
        if problem := unwritable(folder, key):
            # Models that are there already can still be read.
            yield Finding("warn" if key == "HF_HOME" else "fail", key, problem)
            continue
        free = shutil.disk_usage(nearest_existing(folder)).free / 2**30
        text = f"{folder} can be written, and has {free:.0f} GB free"
        if free < _LITTLE_SPACE_GB:
            yield Finding("warn", key, f"{text}: compare with what --dry-run needs, or choose another {key}.")
        else:
            yield Finding("ok", key, text)
