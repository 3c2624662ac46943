"""Self-awareness: predicting an example's pathway from its clean activations."""

from anchoring.plugins import Cost, Limit, Needs, Study, register

register(
    Study(
        "awareness",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        refits=True,
        settings=Limit(),
        needs=Needs(cut_activations=True),
        cost=Cost(passes=0, probes=0.3),
    )
)
