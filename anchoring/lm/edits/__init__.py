"""Changes to attention or to activations while the model runs. Shape letters are in `lm.layout`."""

from anchoring.lm.edits.base import Edit, ModelShape
from anchoring.lm.edits.gates import HeadGates, Reweight, Saliency
from anchoring.lm.edits.knockout import AlignedKnockout, Knockout
from anchoring.lm.edits.vector import AddVector

__all__ = [
    "AddVector",
    "AlignedKnockout",
    "Edit",
    "HeadGates",
    "Knockout",
    "ModelShape",
    "Reweight",
    "Saliency",
]
