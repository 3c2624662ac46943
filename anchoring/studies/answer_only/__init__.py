"""Answer only: the probe's verdict without the question."""

from anchoring.plugins import Cost, Limit, Study, register

register(
    Study(
        "answer_only",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        refits=True,
        settings=Limit(),
        cost=Cost(passes=0.3),
    )
)
