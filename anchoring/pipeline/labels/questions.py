"""The exact spans of a job's questions."""

from collections.abc import Sequence

from anchoring.data.phrases import find_phrases
from anchoring.data.questions import Question
from anchoring.pipeline.labels import assistant, instructions
from anchoring.pipeline.labels.llm_workspace import LlmWorkspace
from anchoring.pipeline.workspace import Workspace
from anchoring.text.question_spans import QuestionSpans, marked_by_user, question_spans, with_picks
from anchoring.text.spans import Span


def find_question_spans(
    workspace: Workspace, questions: Sequence[Question], llm: LlmWorkspace | None
) -> tuple[list[QuestionSpans], dict[str, int]]:
    """Each question's spans, and how often the rule had to stand in for the `llm`, by kind of span.

    The user's phrases come first, then the subject and property that the row names, then the `llm`'s picks,
    and last the rule.
    """
    every_word = workspace.config.spans == "content_words"
    spans = [question_spans(one.text, one.subject, one.property, every_word=every_word) for one in questions]
    for at, one in enumerate(questions):
        if one.exact_question:
            spans[at] = marked_by_user(find_phrases(one.exact_question, one.text), spans[at])
    if not (llm and workspace.config.spans == "llm"):
        return spans, {}

    unmarked = {at: one.text for at, one in enumerate(questions) if not one.exact_question}
    subjects = _pick(llm, "subject", {at: text for at, text in unmarked.items() if not spans[at].subject})
    properties = _pick(llm, "property", {at: text for at, text in unmarked.items() if not spans[at].property})
    for at, text in unmarked.items():
        spans[at] = with_picks(text, spans[at], subjects.get(at, ()), properties.get(at, ()))
    return spans, {"subject": [*subjects.values()].count(()), "property": [*properties.values()].count(())}


def _pick(llm: LlmWorkspace, kind: str, texts: dict[int, str]) -> dict[int, tuple[Span, ...]]:
    """The `llm`'s pick in each text. A question that has several responses is asked once."""
    distinct = list(dict.fromkeys(texts.values()))
    picked = assistant.pick(llm, kind, [instructions.asking(text) for text in distinct], distinct)
    by_text = dict(zip(distinct, picked, strict=True))
    return {at: by_text[text] for at, text in texts.items()}
