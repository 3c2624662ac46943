"""What every edit declares, and the hooks that it can override."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from torch import Tensor

from anchoring.config import Site
from anchoring.lm.layout import Block, Row, Tokens
from anchoring.store.keys import value_key

_HOOKS = ("enter", "scores", "weights", "write")
_DECLARATIONS = ("first_position", "private", "sites")


@dataclass(frozen=True)
class ModelShape:
    """The sizes that an edit is checked against."""

    layers: int
    heads: int
    """Query heads in each layer."""
    width: int
    depth: int
    """How many of the layers this pass runs."""


class Edit:
    """A change to the model's computation. This base class changes nothing.

    To make your own, override `write` (activations), or `scores` or `weights` (attention):

        @dataclass
        class Silence(Edit):
            layer: int

            def write(self, layer, site, values, tokens):
                if (layer, site) != (self.layer, "mlp"):
                    return values
                return values * ~tokens.where(lambda row, position: position in row.keys)

    That is all that a correct result needs: by default, every token of every row is computed apart. To let
    rows share the work on a common prompt, also override `first_position`. A subclass that overrides a hook
    does not inherit `first_position`, `private` or `sites`, since they may no longer be true of it.
    """

    private = True
    """Whether two rows with the same tokens and edges may be edited differently, or need a gradient each."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)

        def distance(name: str) -> int:
            return next(at for at, base in enumerate(cls.__mro__) if name in vars(base))

        for name in _DECLARATIONS:
            if min(map(distance, _HOOKS)) < distance(name):
                setattr(cls, name, vars(Edit)[name])

    @property
    def key(self) -> str:
        """A cache key from the edit's class and values, and for your own class from its code too."""
        return value_key(self)

    @property
    def lanes(self) -> int:
        """How many copies of the batch run side by side. Hooks get all of them, along the first axis."""
        return 1

    @property
    def sites(self) -> Sequence[Site]:
        """The sites at which `write` is called."""
        return () if type(self).write is Edit.write else get_args(Site)

    @property
    def per_layer(self) -> bool:
        """Whether each layer is read under a different edit, so that the model has no one set of logits."""
        return type(self).output is not Edit.output

    @property
    def changes_attention(self) -> bool:
        """Whether it has `scores` or `weights` of its own, which fused attention could not call."""
        hooks = ((self.scores, Edit.scores), (self.weights, Edit.weights))
        return any(getattr(own, "__func__", None) is not base for own, base in hooks)

    def first_position(self, row: Row) -> int:
        """The first position of `row` that the edit may change.

        This is a promise: earlier tokens may be computed once for many rows, without calling the hooks.
        """
        return len(row.ids) if type(self) is Edit else 0

    def check(self, rows: Sequence[Row], model: ModelShape) -> None:
        """Raise a `UserError` if the edit does not fit these rows or this model."""

    def write(self, layer: int, site: Site, values: Tensor, tokens: Tokens) -> Tensor:
        """Return what a site outputs in place of `values`. The model, and a read of the site, get the result.

        Args:
            layer: the layer, from 0.
            site: "attention" or "mlp" for that module's output, or "residual" for the whole layer's.
            values: lanes × tokens × width. The tokens of all rows of the batch are laid end to end.
            tokens: the row and the position of each token.
        """
        return values

    def enter(self, layer: int, hidden: Tensor) -> Tensor:
        """Return the layer's input in place of `hidden` (lanes × tokens × width)."""
        return hidden

    def scores(self, layer: int, scores: Tensor, block: Block) -> Tensor:
        """Return the attention scores of one block of rows, before the softmax.

        Their shape is lanes × key-value heads (H) × rows × queries × query heads to each (G) × keys, and
        query head `h * G + g` is at `[:, h, :, :, g]`. `block.edges[:, :, None]` marks the rows' edges.
        """
        return scores

    def weights(self, layer: int, weights: Tensor, block: Block) -> Tensor:
        """Return the attention weights of one block of rows, after the softmax. Shaped as in `scores`."""
        return weights

    def output(self, layer: int, activations: Tensor) -> Tensor:
        """Choose the lanes of `activations` (lanes × reads × width) that a read of this layer returns."""
        return activations


def first_query(self: Edit, row: Row) -> int:
    """`first_position` for an edit that acts on the rows' edges only."""
    if not row.keys:
        return len(row.ids)
    after = min(row.keys) + 1
    return after if row.queries is None else min((q for q in row.queries if q >= after), default=len(row.ids))
