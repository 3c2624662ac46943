"""The loaded models that this process is borrowing now, by `model.id`. Imports no torch.

A model that a user passes in from Python has no hub id and no folder. While a call lasts it gets an id of the
form `loaded:<fingerprint>/<label>`, which the rest of the package resolves here.
"""

from typing import TYPE_CHECKING

from anchoring.config import ModelConfig
from anchoring.errors import UserError

if TYPE_CHECKING:
    from anchoring.lm.weights.loaded import LoadedModel

PREFIX = "loaded:"
ACTIVE: "dict[str, tuple[LoadedModel, str]]" = {}
"""Each borrowed model, with the fingerprint that stands in for its commit."""


def is_loaded(model: ModelConfig) -> bool:
    """Whether the id names a model that was passed in from Python, in this process or an earlier one."""
    return model.id.startswith(PREFIX)


def find(model: ModelConfig) -> "tuple[LoadedModel, str]":
    if model.id not in ACTIVE:
        raise UserError(
            f"The model {model.name} was passed in from Python, so there are no files to load it "
            "from: load it again, and pass it in Python as model=model, tokenizer=tokenizer."
        )
    return ACTIVE[model.id]
