"""Choosing one of a folder's jobs by a part of its name, as `--job` and `job=` do."""

from collections.abc import Mapping

from anchoring.errors import UserError


def choose_job(method_versions: Mapping[str, int], text: str | None) -> str:
    """The one name that contains `text`, in any case. Without `text` there must be only one name.

    Args:
        method_versions: The method version of each job, by its name. Where they differ, the version counts
            as a part of the name, so that `--job 'version 4'` tells apart two runs of the same command.
    """
    mixed = len(set(method_versions.values())) > 1
    labels = {
        name: f"{name} (method version {version})" if mixed else name
        for name, version in method_versions.items()
    }
    matching = [name for name, label in labels.items() if (text or "").lower() in label.lower()]
    if len(matching) != 1:
        raise UserError(
            f"Choose one job with --job (job= in Python), by part of its name: {', '.join(labels.values())}."
        )
    return matching[0]
