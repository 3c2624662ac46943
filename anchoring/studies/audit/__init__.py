"""The audit: controls that say how far to believe the two pathways."""

from pydantic import NonNegativeInt, PositiveInt

from anchoring.config.base import named_if_set, section
from anchoring.plugins import Cost, Limit, Needs, Study, register
from anchoring.studies.rounding import DEFAULT_LIMIT, LIMIT_KEY


@section
class AuditSettings(Limit):
    seeds: PositiveInt = 3
    """How many further probe seeds test the stability of each example's pathway."""
    float32_limit: NonNegativeInt = named_if_set(DEFAULT_LIMIT)
    """How many examples the `rounding` study runs again in float32, with or without the audit."""


register(
    Study(
        "audit",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        refits=True,
        settings=AuditSettings(),
        only_add_rows=(LIMIT_KEY,),
        needs=Needs(cut_activations=True, anchors=("random",), studies=("awareness",)),
        cost=lambda options: Cost(passes=0, probes=options.seeds + 0.2),
    )
)
