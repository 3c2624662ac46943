"""Candidates: whether the probe prefers the gold answer to a wrong one that the model finds as likely."""

from pydantic import PositiveInt

from anchoring.config.base import section
from anchoring.plugins import Cost, Limit, Study, register

MATCHED_NATS = 1
"""A comparison is matched if the log-probabilities of its two sides differ by at most this."""


@section
class CandidatesSettings(Limit):
    rivals: PositiveInt = 6
    """The most wrong answers of the same kind that a question is tried with."""


register(
    Study(
        "candidates",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        refits=True,
        settings=CandidatesSettings(2000),
        # One pass for the probes and one for the log-probabilities, in which candidates share their prompt.
        cost=lambda options: Cost(passes=2 + (options.rivals + 3) / 4),
    )
)
