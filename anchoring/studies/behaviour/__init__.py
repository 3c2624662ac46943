"""Behaviour: what a cut does to the model's own answer."""

from anchoring.plugins import Cost, Limit, Study, register

register(
    Study(
        "behaviour",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        settings=Limit(500),
        uses_cut=True,
        cost=Cost(passes=3, answers=2),
    )
)
