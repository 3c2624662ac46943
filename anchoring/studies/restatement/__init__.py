"""Restatement: whether examples are A-Anchored because their responses repeat the question."""

from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field

from anchoring.config.base import section
from anchoring.plugins import Cost, Limit, Study, register

Form = Literal["own", "bare", "framed", "quoted"]
FORMS: tuple[Form, ...] = get_args(Form)

_PASSES = {"own": 3, "bare": 2, "framed": 2, "quoted": 4}
"""One for each cut that differs from the question's, and one to fit probes on a new form."""


def _in_order(forms: tuple[Form, ...]) -> tuple[Form, ...]:
    return tuple(form for form in FORMS if form in forms)


@section
class RestatementSettings(Limit):
    forms: Annotated[tuple[Form, ...], Field(min_length=1), AfterValidator(_in_order)] = FORMS
    """How the exact answer is worded. Each form but `own` needs probes of its own."""


def _cost(options: RestatementSettings) -> Cost:
    return Cost(passes=sum(_PASSES[form] for form in options.forms), probes=len({*options.forms} - {"own"}))


register(
    Study(
        "restatement",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        refits=True,
        settings=RestatementSettings(2000),
        cost=_cost,
    )
)
