"""Choosing one of a folder's jobs by a part of its name, as `--job` and `job=` do."""

from collections.abc import Mapping
from typing import Any

from anchoring.errors import UserError


def probe_kind(settings: Mapping[str, Any]) -> str:
    """Of a job with these settings. They name it from method version 5 on, and all before were tuned."""
    return settings.get("probe.kind", "tuned")


def choose_job(jobs: Mapping[str, Mapping[str, Any]], text: str | None) -> str:
    """The one name that contains `text`, or else each of its words, in any case.

    Args:
        jobs: The settings of each job, by its name. Where jobs differ in their method version or their kind
            of probe, that counts as a part of the name, as in `--job 'version 4'` or `--job 'popqa plain'`.
        text: Without it there must be only one job.
    """
    labels = {name: name for name in jobs}
    for notes in (
        [f" (method version {settings.get('method_version')})" for settings in jobs.values()],
        [f" ({probe_kind(settings)} probe)" for settings in jobs.values()],
    ):
        if len(set(notes)) > 1:
            labels = {name: label + note for (name, label), note in zip(labels.items(), notes, strict=True)}

    def containing(parts: list[str]) -> list[str]:
        return [name for name, label in labels.items() if all(part in label.lower() for part in parts)]

    wanted = (text or "").lower()
    matching = containing([wanted]) or containing(wanted.split())
    if len(matching) != 1:
        raise UserError(
            f"Choose one job with --job (job= in Python), by words of its name: {', '.join(labels.values())}."
        )
    return matching[0]
