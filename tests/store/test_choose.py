"""Choosing a job by its name."""

import pytest

from anchoring.errors import UserError
from anchoring.store.choose import choose_job

JOBS = {
    f"tiny-{data}-free-{at}": {"method_version": 5, "probe.kind": kind}
    for data in ("popqa", "nq")
    for at, kind in enumerate(("plain", "tuned"))
}


@pytest.mark.parametrize(
    ("text", "name"), [("PopQA plain", "popqa-free-0"), ("tuned nq", "nq-free-1"), ("nq-free-0", "nq-free-0")]
)
def test_words_tell_apart_the_jobs_of_two_probes(text, name):
    assert choose_job(JOBS, text) == f"tiny-{name}"


@pytest.mark.parametrize("text", [None, "popqa", "plain", "popqa nq"])
def test_a_choice_that_is_not_one_job_lists_them_with_their_probes(text):
    with pytest.raises(UserError, match=r"popqa-free-0 \(plain probe\), tiny-popqa-free-1 \(tuned probe\)"):
        choose_job(JOBS, text)
