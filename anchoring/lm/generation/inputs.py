"""The prompts and edits that generation and scoring take."""

from collections.abc import Sequence

from anchoring.errors import UserError
from anchoring.lm.edits import Edit
from anchoring.lm.layout import Row

Prompts = Sequence[Sequence[int] | Row]


def as_rows(prompts: Prompts) -> list[Row]:
    return [one if isinstance(one, Row) else Row(tuple(one), (len(one) - 1,)) for one in prompts]


def for_logits(edit: Edit | None) -> Edit:
    if edit is not None and edit.per_layer:
        raise UserError(
            f"This {type(edit).__name__} reads each layer under a different edit, so it cannot generate or "
            "score tokens. In place of a window, give the layers to cut."
        )
    return edit or Edit()
