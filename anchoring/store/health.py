"""The health of a job's inputs: signs that its responses, labels or spans are not what the method needs.

The measures come from the job's saved files, so its log and its report always agree.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from anchoring.text.copies import find_copies

COUNTED_BY_JOB = "health"
"""The key in `job.json` of the measures that need the grader, each with its `n` and `of`."""
PROMPT = "prompt"
"""The `measure` of a row that counts nothing: its `label` is a warning about the job's prompt."""


@dataclass(frozen=True)
class Measure:
    title: str
    text: str
    """What is counted, in words that follow a percentage."""
    limit: float
    """The percentage beyond which the job warns."""
    advice: str
    low_is_bad: bool = False

    def warns(self, share: float) -> bool:
        return share < self.limit if self.low_is_bad else share > self.limit


MEASURES = {
    "commonest_response": Measure(
        "Commonest response",
        "of responses are {label}",
        15,
        "Unless that is the right answer so often, a probe can learn this one response: check the prompt.",
    ),
    "empty": Measure(
        "Empty",
        "of responses are empty",
        2,
        "Check the prompt, and try prompt.skip_blank_lines=true or prompt=free.",
    ),
    "truncated": Measure(
        "Truncated",
        "of responses are truncated",
        25,
        "If they stop before their answer, raise prompt.max_new_tokens.",
    ),
    "question_cut": Measure(
        "Question tokens cut",
        "of question tokens are cut",
        60,
        "That is most of the question: mark its key words with dataset.columns.exact_question.",
    ),
    "control_matched": Measure(
        "Control cuts as many",
        "of rows have a random control that cuts as many tokens",
        50,
        "The control is the weaker cut in the others: use the audit's comparison of equal cuts.",
        low_is_bad=True,
    ),
    "restated": Measure(
        "Repeat the question",
        "of responses hold a copy of the question's exact words",
        25,
        "The cut leaves copies alone, so an example can be A-Anchored just by restating: add restatement to "
        "studies, or cut with anchor=question_everywhere.",
    ),
    "late_match": Measure(
        "Right, but matched after the token read",
        "of right answers match after the token that is read",
        10,
        "The probe has not seen what makes them right: check prompt.answer_span and probe.token.",
    ),
    "unclear_verdict": Measure(
        "Judge said neither yes nor no",
        "of the judge's replies are neither yes nor no",
        0,
        "Those rows keep the rules' grade. If they are many, choose another llm.id.",
    ),
    "unanswered": Measure(
        "Server gave no reply",
        "of requests to llm.url were refused, or got no whole reply",
        0,
        "Those rows keep the rules' grade or span. The job's log names each question, and the cause.",
    ),
    "gold_span": Measure(
        "Span chosen by the label",
        "of answers are right, and so are read where they give an accepted answer",
        0,
        "prompt.answer_span=gold leaks the label to the probe: use it only to compare with published work.",
    ),
}
_ONLY_IF_COUNTED = ("unclear_verdict", "unanswered", "gold_span")


def measure_health(examples: pd.DataFrame, facts: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each of `MEASURES`, from a job's `examples.parquet` and `job.json`.

    `share` is `n` out of `of`, in percent. It is missing where the files do not tell, or nothing is counted.
    Only jobs that they apply to have the rows in `_ONLY_IF_COUNTED`. Rows of `PROMPT` come last.
    """
    responses, kept = examples["response"], examples[examples["dropped"].isna()]
    commonest, repeats = _commonest(responses)
    counts = {
        "commonest_response": (repeats, len(responses)),
        "empty": (examples["dropped"].eq("empty response").sum(), len(responses)),
        "truncated": (examples["truncated"].sum(), len(responses)),
    }
    if "whole_question_tokens" in kept:
        cut, whole = (
            kept[name].map(len).astype(int) for name in ("question_tokens", "whole_question_tokens")
        )
        counts["question_cut"] = cut.sum(), whole.sum()
        counts["control_matched"] = (whole - cut >= cut).sum(), len(kept)
    if "question_chars" in kept:
        texts = kept[["question", "question_chars", "response", "answer_chars"]].to_numpy()
        counts["restated"] = sum(bool(find_copies(*row)) for row in texts), len(kept)
    if facts.get("settings", {}).get("prompt.answer_span") == "gold":
        counts["gold_span"] = kept["correct"].sum(), len(kept)
    counts |= {name: (own["n"], own["of"]) for name, own in facts.get(COUNTED_BY_JOB, {}).items()}

    names = [name for name in MEASURES if name in counts or name not in _ONLY_IF_COUNTED]
    table = pd.DataFrame.from_dict(counts, "index", float, ["n", "of"]).reindex(names)
    table.insert(0, "label", [commonest if name == "commonest_response" else "" for name in names])
    table["share"] = 100 * table["n"] / table["of"]
    table["warning"] = [MEASURES[name].warns(share) for name, share in table["share"].items()]
    noted = [{"measure": PROMPT, "label": text, "warning": True} for text in facts.get("prompt_warnings", [])]
    return pd.DataFrame([*table.rename_axis("measure").reset_index().to_dict("records"), *noted])


def describe(row: Mapping[Any, Any]) -> str:
    """A row of `measure_health` in words, such as `38.2% of responses are 'Brazil'`."""
    text = MEASURES[row["measure"]].text.format(label=quote(row["label"]))
    return f"{row['share']:.1f}% {text}"


def quote(label: str) -> str:
    """The commonest response as messages name it. An export holds no response, so its label is empty."""
    return repr(shorten(label)) if label else "the same"


def shorten(response: str, length: int = 40) -> str:
    return response if len(response) <= length else response[: length - 1] + "…"


def warning(row: Mapping[Any, Any]) -> str:
    """What is wrong with a row whose `warning` is set, and what to try."""
    if row["measure"] == PROMPT:
        return row["label"] or "The job warned about its prompt; an export leaves out the text."
    measure = MEASURES[row["measure"]]
    return (
        f"{describe(row)} ({'under' if measure.low_is_bad else 'over'} {measure.limit:g}%). {measure.advice}"
    )


def _commonest(responses: pd.Series) -> tuple[str, int]:
    """The commonest response that is not empty, and its count. Case and a full stop make no difference."""
    said = responses[responses.ne("")]
    if said.empty:
        return "", 0
    plain = said.str.casefold().str.rstrip(". ")
    same = said[plain == plain.mode().iloc[0]]
    return same.mode().iloc[0], len(same)
