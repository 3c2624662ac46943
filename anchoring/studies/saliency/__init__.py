"""Saliency: how much the probe's loss depends on the attention to the question."""

from anchoring.plugins import Cost, Limit, Needs, Study, register

register(
    Study(
        "saliency",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        settings=Limit(500),
        needs=Needs(gradients=True),
        cost=Cost(passes=3),
    )
)
