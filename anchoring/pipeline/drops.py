"""Why an answer is left out, and what to say when too few remain to fit probes on."""

from collections import Counter
from collections.abc import Sequence

from anchoring.config import PromptConfig

TOO_LONG = "longer than the model's context"
UNFINISHED_REASONING = "unfinished reasoning"
SPECIAL_IN_QUESTION = "special token in the question"
SPECIAL_IN_RESPONSE = "special token in the response"
EMPTY = "empty response"
REFUSAL = "refusal"
NO_QUESTION_SPAN = "no question span"
NO_ANSWER_SPAN = "no answer span"


def summarise(reasons: Sequence[str]) -> str:
    """Such as `refusal: 12, empty response: 3`."""
    return ", ".join(f"{reason}: {count}" for reason, count in Counter(reasons).most_common())


def remedy(reasons: Sequence[str], prompt: PromptConfig, supplied: bool) -> str:
    """What to do about the commonest reason, and any other that is behind a quarter of the drops.

    `supplied` says that the responses are the user's own.
    """
    if prompt.skip_blank_lines or prompt.chat:
        empty = f"try prompt={'short' if prompt.chat else 'free'}, or another prompt.template"
    else:
        empty = "set prompt.skip_blank_lines=true, since a reply may begin with a newline"
    remedies = {
        TOO_LONG: "shorten the passages or questions, lower prompt.max_new_tokens, or choose a model with "
        "a longer context",
        UNFINISHED_REASONING: f"raise prompt.max_new_tokens from {prompt.max_new_tokens}, so that the model "
        "can finish its reasoning and answer",
        SPECIAL_IN_QUESTION: "remove the tokenizer's special tokens from the questions and passages",
        SPECIAL_IN_RESPONSE: "remove the tokenizer's special tokens from the responses",
        EMPTY: empty,
        REFUSAL: "tell the model to guess, in prompt.system or prompt.template, or ask what it knows",
        NO_QUESTION_SPAN: "check dataset.columns.question, or mark words in dataset.columns.exact_question",
        NO_ANSWER_SPAN: "read the responses, and try prompt.answer_span=response",
    }
    if supplied:
        remedies |= {
            TOO_LONG: "shorten the passages or responses, or choose a model with a longer context",
            UNFINISHED_REASONING: "supply responses that close their reasoning and answer",
            EMPTY: "check that dataset.columns.response names the column that holds the responses",
            REFUSAL: "supply responses that attempt an answer",
            NO_ANSWER_SPAN: "check dataset.columns.exact_answer, or try prompt.answer_span=response",
        }
    counts = Counter(reasons).most_common()
    main = [reason for rank, (reason, count) in enumerate(counts) if not rank or 4 * count >= len(reasons)]
    return "; ".join(remedies[reason] for reason in main)
