"""Transfer: detectors that are fitted on some data sets and scored on another."""

from pydantic import PositiveInt

from anchoring.config.base import section
from anchoring.plugins import Cost, Limit, Study, register

OTHERS = "others"
"""In the tables, the training set that is all the other data sets."""


@section
class TransferSettings(Limit):
    layers: PositiveInt = 10
    """How many evenly spaced layers' activations each job saves for the step across data sets."""


register(
    Study(
        "transfer",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        settings=TransferSettings(2000),
        across=f"{__name__}.measure:across",
        refits=True,
        cost=Cost(passes=0),
    )
)
