"""Tokens: the effect of cutting each question token by itself."""

from anchoring.plugins import Cost, Limit, Study, register

register(
    Study(
        "tokens",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        refits=True,
        settings=Limit(200),
        cost=Cost(passes=8),
    )
)
