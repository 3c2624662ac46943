"""The audit: controls that say how far to believe the two pathways."""

from pydantic import NonNegativeInt, PositiveInt

from anchoring.config.base import named_if_set, section
from anchoring.plugins import Cost, Limit, Needs, Study, register


@section
class AuditSettings(Limit):
    seeds: PositiveInt = 3
    """How many further probe seeds test the stability of each example's pathway."""
    float32_limit: NonNegativeInt = named_if_set(200)
    """Below float32, how many examples run again in float32 to measure the rounding error. 0 for none."""


register(
    Study(
        "audit",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        refits=True,
        settings=AuditSettings(),
        only_add_rows=("audit.float32_limit",),
        needs=Needs(cut_activations=True, anchors=("random",), studies=("awareness",)),
        cost=lambda options: Cost(passes=0.5, probes=options.seeds + 0.2),
    )
)
