"""The studies' steps across data sets, which run after the jobs and before the report."""

import logging
from collections.abc import Iterator

from anchoring import plugins
from anchoring.errors import NotApplicable, UserError
from anchoring.store.groups import JobGroup, find_groups
from anchoring.store.sweeps import SweepFolder

log = logging.getLogger(__name__)

_ONE_DATA_SET = (
    "it needs two data sets with labels of their own, and no other has finished with the same model, dtype, "
    "prompt, probe, grader and seeds"
)


def has_work_across(sweep: SweepFolder) -> bool:
    """Whether a step is still to run on several data sets. Unlike running it, asking needs no torch."""
    return any(_spans_data_sets(group) for _, group in _due(sweep))


def run_across(sweep: SweepFolder) -> list[str]:
    """Run each step whose group of finished jobs has changed. Returns a line for each that failed."""
    failures = []
    for study, group in _due(sweep):
        try:
            group.clear()
            if not _is_current_version(study, group):
                raise NotApplicable(
                    "this version's step across data sets failed, and the plug-in has changed"
                )
            if not _spans_data_sets(group):
                raise NotApplicable(_ONE_DATA_SET)
            log.info("Running %s across %d jobs: %s", study.name, len(group.members), group.path.name)
            group.save(study.load_across()(group))
        except NotApplicable as reason:
            group.save({}, not_applicable=str(reason))
        except Exception as error:  # the other groups and the report still run
            reason_text = str(error)
            if not isinstance(error, UserError):
                log.exception("The study %s failed across data sets.", study.name)
                reason_text = f"{type(error).__name__}: {error}"
            group.save({}, failed=reason_text)
            failures.append(f"{group.path.name} failed. {reason_text}")
    return failures


def _due(sweep: SweepFolder) -> Iterator[tuple[plugins.Study, JobGroup]]:
    """Results that another version of a plug-in saved are left as they are, unless its step failed."""
    for study in plugins.studies():
        for group in find_groups(sweep.path, study.name) if study.across else ():
            failed = any(member.record.get("failed") for member in group.members)
            if failed or (_is_current_version(study, group) and not group.is_done):
                yield study, group


def _is_current_version(study: plugins.Study, group: JobGroup) -> bool:
    return group.members[0].result.note["settings"].get(f"{study.key}.code", "") == study.version


def _spans_data_sets(group: JobGroup) -> bool:
    return len({member.dataset for member in group.members}) > 1
