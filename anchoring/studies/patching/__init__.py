"""Token patching: the probe's verdict on a right answer to a changed question."""

from anchoring.plugins import Cost, Limit, Study, register

register(
    Study(
        "patching",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        refits=True,
        settings=Limit(1000),
        cost=Cost(passes=4),
    )
)
