"""Sources: how much of the probe's signal comes from the answer, the question and their match."""

from pydantic import PositiveInt

from anchoring.config.base import section
from anchoring.plugins import Cost, Limit, Study, register


@section
class SourcesSettings(Limit):
    donors: PositiveInt = 2
    """How many pairs of other examples each example is crossed with."""


register(
    Study(
        "sources",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        refits=True,
        settings=SourcesSettings(2000),
        cost=lambda options: Cost(passes=1 + options.donors / 2),
    )
)
