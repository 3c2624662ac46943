"""Knowledge boundary: each pathway's accuracy, abstention and popularity."""

from anchoring.plugins import Cost, Limit, Study, register

register(
    Study(
        "boundary",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        refits=True,
        settings=Limit(),
        cost=Cost(passes=0, answers=1),
    )
)
