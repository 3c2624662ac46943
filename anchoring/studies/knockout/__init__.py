"""The knockout: ΔP under each of a job's cuts. The anchors say which tokens a cut takes."""

from anchoring.plugins import Anchor, Study, register

register(
    Study(
        "knockout",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        refits=True,
    )
)


register(Anchor("question", lambda example, seed: example.question_tokens, "question tokens cut"))
register(
    Anchor(
        "random",
        lambda example, seed: example.random_others(len(example.question_tokens), seed),
        "random control",
        keep_empty=True,  # so that the control covers the same rows as the exact cut
    )
)
register(Anchor("answer", lambda example, seed: example.answer_tokens, "answer tokens cut", in_answer=True))
register(Anchor("subject", lambda example, seed: example.subject_tokens, "subject cut"))
register(Anchor("property", lambda example, seed: example.property_tokens, "property cut"))
register(Anchor("whole_question", lambda example, seed: example.whole_question_tokens, "whole question cut"))
register(
    Anchor(
        "question_everywhere",
        lambda example, seed: example.question_tokens + example.copy_tokens,
        "question tokens and copies cut",
    )
)
register(Anchor("context", lambda example, seed: example.context_tokens, "passage cut"))
