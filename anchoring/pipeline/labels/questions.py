"""The exact spans of a job's questions."""

from collections.abc import Sequence

from anchoring.data.questions import Question
from anchoring.pipeline.labels import assistant
from anchoring.pipeline.workspace import Workspace
from anchoring.text.question_spans import QuestionSpans, question_spans


def find_question_spans(
    workspace: Workspace, questions: Sequence[Question], llm: Workspace | None
) -> tuple[list[QuestionSpans], dict[str, int]]:
    """Each question's spans, and how often the rule had to stand in for the `llm`, by kind of span."""
    by_rule = [question_spans(one.text, one.subject, one.property) for one in questions]
    if not (llm and workspace.config.spans == "llm"):
        return by_rule, {}
    texts = [question.text for question in questions]
    subjects, properties = (assistant.pick(llm, kind, texts, texts) for kind in ("subject", "property"))
    merged = [assistant.merge_spans(*parts) for parts in zip(subjects, properties, by_rule, strict=True)]
    return merged, {"subject": subjects.count(()), "property": properties.count(())}
