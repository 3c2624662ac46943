"""Changes to attention or to activations while the model runs. Shape letters are in `layout`."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import index
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from anchoring.config import Mode, Site
from anchoring.errors import UserError
from anchoring.lm.engine.layout import Block, Row, Tokens, upload
from anchoring.store.keys import value_key

_HOOKS = ("enter", "scores", "weights", "write")
_DECLARATIONS = ("first_position", "first_edited_query", "private", "sites")


@dataclass(frozen=True)
class ModelShape:
    """The sizes that an edit is checked against."""

    layers: int
    heads: int | None
    """Query heads in each layer; None if the layers differ."""
    width: int
    depth: int
    """How many of the layers this pass runs."""
    layers_share_state: Callable[[], bool]
    """Finds out whether a layer takes more from earlier ones than its input."""


def _heads_of(model: ModelShape) -> int:
    if model.heads is None:
        raise UserError(
            "This model's layers differ in their numbers of heads, so heads cannot be edited one by one: "
            "cut whole layers, and leave out the heads study."
        )
    return model.heads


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
        return any(getattr(hook, "__func__", None) is not base for hook, base in hooks)

    def first_position(self, row: Row) -> int:
        """The first position of `row` that the edit may change.

        This is a promise: earlier tokens may be computed once for many rows, without calling the hooks.
        """
        return len(row.ids) if type(self) is Edit else 0

    def first_edited_query(self, row: Row) -> int:
        """The first position whose attention may change. In a long row, earlier ones need no weights."""
        return self.first_position(row)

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

        A long row comes in several blocks, each with some of its queries: see `block.positions`.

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


@dataclass
class Knockout(Edit):
    """Cuts the attention to each row's `keys`, from its `queries` (by default, from all later tokens).

    Args:
        layers: the layers to cut, such as `range(16)`.
        mode: "zero" sets the weights to 0 after the softmax. "renormalize" masks the scores before it, so
            that the other keys take up the weight.
        paired: also run the batch uncut, as lane 0, through the same kernels. Compare with that lane below
            float32, where rounding could otherwise pass for an effect. The last lane is always the cut one.
        window: read each layer with only the `window` layers that end at it cut. Implies `paired`.
        heads: the (layer, query head) pairs to cut, or None for all. A pair is cut only if its layer is
            also in `layers`.
    """

    layers: range
    mode: Mode = "zero"
    paired: bool = False
    window: int | None = None
    heads: Collection[tuple[int, int]] | None = None

    private = False
    first_position = first_query

    def __post_init__(self) -> None:
        if not isinstance(self.layers, Collection) or isinstance(self.layers, str):
            raise UserError(f"A knockout's layers are a range, such as range(16), not {self.layers!r}.")
        if self.mode not in get_args(Mode):
            raise UserError(f"A knockout's mode is zero or renormalize, not {self.mode!r}.")
        if self.window is not None and self.window < 1:
            raise UserError(f"A knockout's window is at least 1 layer, or None, not {self.window}.")
        if self.heads is not None:
            try:
                self.heads = tuple(sorted({(index(layer), index(head)) for layer, head in self.heads}))
            except (TypeError, ValueError) as error:
                raise UserError(
                    f"A knockout's heads are (layer, head) pairs, such as [(3, 0)], not {self.heads!r}."
                ) from error

    @property
    def lanes(self) -> int:
        return self._has_clean_lane + (self.window or 1)

    @property
    def per_layer(self) -> bool:
        return self.window is not None or type(self).output is not Knockout.output

    def check(self, rows: Sequence[Row], model: ModelShape) -> None:
        for layer, head in self.heads or ():
            if not (0 <= layer < model.layers and 0 <= head < _heads_of(model)):
                raise UserError(
                    f"The model has no head {head} in layer {layer}: choose among layers 0 to "
                    f"{model.layers - 1} and heads 0 to {_heads_of(model) - 1}."
                )
        if self.window and model.layers_share_state():
            raise UserError(
                "This model's layers pass on more than the residual stream, such as shared keys and values, "
                "so windows cannot be cut in one pass: cut fixed layers, with layers.start and layers.stop."
            )

    def reaches(self, rows: Sequence[Row], depth: int) -> Tensor:
        """A mask, rows × the first `depth` layers: whether the cut can change what is read there.

        Elsewhere the clean and the cut result are one number, and any difference between them is rounding.
        """
        cut_layers = set(self.layers)
        if self.heads is not None:
            cut_layers &= {layer for layer, _ in self.heads}
        window = self.window or depth
        layers = [any(0 <= read - layer < window for layer in cut_layers) for read in range(depth)]
        has_edges = torch.tensor([row.reads_after_a_key for row in rows], dtype=torch.bool)
        return has_edges[:, None] & torch.tensor(layers)

    def enter(self, layer: int, hidden: Tensor) -> Tensor:
        # A window of w layers uses w lanes that are cut everywhere. At each layer the next of them restarts
        # from lane 0's clean activations, and `output` reads it w layers later, just before its next restart.
        if self.window:
            hidden = hidden.clone()
            hidden[1 + layer % self.window] = hidden[0]
        return hidden

    def scores(self, layer: int, scores: Tensor, block: Block) -> Tensor:
        if self.mode == "renormalize" and layer in self.layers:
            for part, edges in self._parts_to_cut(layer, scores, block):
                part.masked_fill_(edges, -torch.inf)
        return scores

    def weights(self, layer: int, weights: Tensor, block: Block) -> Tensor:
        if self.mode == "zero" and layer in self.layers:
            if weights.requires_grad:  # the softmax needs its own output for the backward pass
                weights = weights.clone()
            for part, edges in self._parts_to_cut(layer, weights, block):
                part.mul_(~edges)  # on a CPU, faster than `masked_fill_`
        return weights

    def output(self, layer: int, activations: Tensor) -> Tensor:
        return activations[[0, 1 + (layer + 1) % self.window]] if self.window else activations

    @property
    def _has_clean_lane(self) -> bool:
        return self.paired or self.window is not None

    def _parts_to_cut(self, layer: int, values: Tensor, block: Block) -> Iterator[tuple[Tensor, Tensor]]:
        """Views of the lanes and heads of `values` that are cut, each with its mask of edges."""
        cut = values[int(self._has_clean_lane) :]
        if self.heads is None:
            yield cut, block.edges[:, :, None]
            return
        for head in (head for at, head in self.heads if at == layer):
            shared_head, member = divmod(head, values.shape[4])
            yield cut[:, shared_head, :, :, member], block.edges


@dataclass
class AlignedKnockout(Knockout):
    """A knockout whose batches do not depend on the rows' keys.

    Rows share no token from position `start` on, and no cut may begin before it. Two such passes over the
    same tokens run through the same kernels, so one that cuts nothing is the uncut lane of all the others.
    """

    start: int = 0

    private = True
    first_edited_query = first_query

    def first_position(self, row: Row) -> int:
        return self.start

    def fits(self, rows: Sequence[Row]) -> bool:
        """Whether every row's cut begins at `start` or later."""
        return all(key + 1 >= self.start for row in rows for key in row.keys)

    def check(self, rows: Sequence[Row], model: ModelShape) -> None:
        super().check(rows, model)
        if not self.fits(rows):
            raise UserError(f"A row's cut begins before position {self.start}: lower the knockout's start.")


@dataclass
class Reweight(Edit):
    """Multiplies the weights of each row's edges by `scale[row, layer]`, which may require a gradient."""

    scale: Tensor

    first_position = first_query

    def check(self, rows: Sequence[Row], model: ModelShape) -> None:
        _check_factors("scale", self.scale, rows, model)

    def weights(self, layer: int, weights: Tensor, block: Block) -> Tensor:
        scale = upload(self.scale, weights.device).to(weights)[block.rows, layer, None, None, None]
        return weights * torch.where(block.edges[:, :, None], scale, 1.0)


@dataclass
class HeadGates(Edit):
    """Multiplies the weights of each row's edges by `gates[row, layer, query head]`.

    The gates may require a gradient. A gate of 1 changes nothing, and 0 is that head's knockout. With
    `mode="renormalize"`, each query's weights are then scaled to sum to 1 again.
    """

    gates: Tensor
    mode: Mode = "zero"

    first_position = first_query

    def check(self, rows: Sequence[Row], model: ModelShape) -> None:
        if self.mode not in get_args(Mode):
            raise UserError(f"The gates' mode is zero or renormalize, not {self.mode!r}.")
        _check_factors("gates", self.gates, rows, model, _heads_of(model))

    def scores(self, layer: int, scores: Tensor, block: Block) -> Tensor:
        return scores + self._factors(layer, scores, block).log() if self.mode == "renormalize" else scores

    def weights(self, layer: int, weights: Tensor, block: Block) -> Tensor:
        return weights * self._factors(layer, weights, block) if self.mode == "zero" else weights

    def _factors(self, layer: int, values: Tensor, block: Block) -> Tensor:
        gates = upload(self.gates[:, layer], values.device).to(values)[block.rows]
        gates = gates.unflatten(1, (values.shape[1], -1))  # B H G
        return torch.where(block.edges[:, :, None], gates.transpose(0, 1)[:, :, None, :, None], 1.0)


def _check_factors(name: str, factors: Tensor, rows: Sequence[Row], model: ModelShape, *heads: int) -> None:
    """Factors need an entry for each row, each layer that is run and, if given, each head."""
    shapes = [(len(rows), layers, *heads) for layers in range(model.depth, model.layers + 1)]
    if factors.shape not in shapes:
        axes = "rows × layers" + " × heads" * len(heads)
        raise UserError(f"`{name}` has shape {tuple(factors.shape)}: give it {axes}, here {shapes[0]}.")


@dataclass
class Saliency(Edit):
    """Lets a gradient reach the attention weights A, to give |A · ∂loss/∂A| on the rows' edges."""

    gates: list[tuple[Block, Tensor]] = field(default_factory=list)

    first_position = first_query

    def weights(self, layer: int, weights: Tensor, block: Block) -> Tensor:
        gate = torch.ones_like(weights, requires_grad=True)  # ∂loss/∂gate is A · ∂loss/∂A
        self.gates.append((block, gate))
        return weights * gate

    def by_query(self, loss: Tensor, rows: int, length: int) -> Tensor:
        """Rows × query positions: the mean over heads, summed over the edges' keys and the layers."""
        total = torch.zeros(rows, length, dtype=torch.float64)
        gradients = torch.autograd.grad(loss, [gate for _, gate in self.gates]) if self.gates else ()
        for (block, _), gradient in zip(self.gates, gradients, strict=True):
            on_edges = (gradient[0].abs().mean(dim=(0, 3)) * block.edges).sum(-1)  # B Q
            at = (block.rows[:, None].cpu(), block.positions.cpu())
            total.index_put_(at, on_edges.to(total), accumulate=True)
        return total


_NAMED_POSITIONS = ("keys", "read", "from_read", "all")


@dataclass
class VectorEdit(Edit):
    """Changes one site's output in one layer by means of a vector, at some positions of each row.

    Args:
        site: "attention", "mlp" or "residual".
        layer: the layer, from 0.
        vector: of the model's width, or rows × width for one per row. It may require a gradient.
        positions: where to change it, counted from 0. One of
            "keys": the row's `keys`, such as its anchor tokens, or any positions that you put there;
            "read": the row's `read` positions;
            "from_read": its first `read` position and all later ones, generated tokens included;
            "all": every position, generated tokens included;
            a list of positions, or a slice such as `slice(5, None)`, which is the same for all rows;
            a function from a `Row` to a list of positions or a slice.
        paired: also run the batch unedited, as lane 0; see `Knockout`.
    """

    site: Site
    layer: int
    vector: Tensor
    positions: (
        Literal["keys", "read", "from_read", "all"]
        | Collection[int]
        | slice
        | Callable[[Row], Iterable[int] | slice]
    ) = "read"
    paired: bool = False

    def __post_init__(self) -> None:
        self.vector = torch.as_tensor(self.vector)
        if self.site not in get_args(Site):
            raise UserError(f"A vector acts at mlp, attention or residual, not at {self.site!r}.")
        if isinstance(self.positions, str) and self.positions not in _NAMED_POSITIONS:
            raise UserError(f"No positions are named {self.positions!r}: use {', '.join(_NAMED_POSITIONS)}.")
        if not self.vector.isfinite().all():
            raise UserError("The edit's vector holds NaN or infinity: check how it was computed.")

    @property
    def lanes(self) -> int:
        return 1 + self.paired

    @property
    def sites(self) -> Sequence[Site]:
        return (self.site,)

    def first_position(self, row: Row) -> int:
        return next(iter(self._positions(row)), len(row.ids))

    def check(self, rows: Sequence[Row], model: ModelShape) -> None:
        if self.layer not in range(model.layers):
            raise UserError(f"The model has no layer {self.layer}: choose from 0 to {model.layers - 1}.")
        if self.vector.shape not in ((model.width,), (len(rows), model.width)):
            raise UserError(
                f"The edit's vector has shape {tuple(self.vector.shape)}: give it shape ({model.width},), "
                f"or ({len(rows)}, {model.width}) for one per row."
            )

    def write(self, layer: int, site: Site, values: Tensor, tokens: Tokens) -> Tensor:
        if (layer, site) != (self.layer, self.site):
            return values
        vector = upload(self.vector, values.device)
        vector = vector[tokens.rows] if vector.ndim == 2 else vector
        chosen = tokens.where(lambda row, position: position in self._positions(row))
        written = torch.where(chosen, self._apply(values[-1], vector).to(values.dtype), values[-1])
        return torch.cat([values[:-1], written[None]])

    def _apply(self, values: Tensor, vector: Tensor) -> Tensor:
        """The changed `values` (tokens × width), given one vector or one for each token."""
        raise NotImplementedError

    def _positions(self, row: Row) -> Sequence[int]:
        """The positions to write to, in order."""
        chosen: Any = self.positions(row) if callable(self.positions) else self.positions
        if isinstance(chosen, str):
            from_read = slice(min(row.read), None)
            chosen = {"keys": row.keys, "read": row.read, "from_read": from_read, "all": slice(None)}[chosen]
        try:
            if isinstance(chosen, slice):
                if min(chosen.start or 0, chosen.stop or 0, chosen.step or 0) >= 0:
                    return range(2**62)[chosen]
            elif min(listed := sorted(map(index, chosen)), default=0) >= 0:
                return listed
        except TypeError:
            pass
        raise UserError(f"Positions are a list or a slice of whole numbers from 0 up, not {chosen!r}.")


@dataclass
class AddVector(VectorEdit):
    """Adds a vector to a site's output. The arguments are those of `VectorEdit`."""

    def _apply(self, values: Tensor, vector: Tensor) -> Tensor:
        return values + vector


@dataclass
class RemoveDirection(VectorEdit):
    """Projects a direction out of a site's output: x becomes x − (x · u) u, where u is the unit vector.

    The vector's length and sign do not matter. The arguments are those of `VectorEdit`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.vector.ndim and not self.vector.any(dim=-1).all():
            raise UserError("A vector of zeros has no direction to remove: check how it was computed.")

    def _apply(self, values: Tensor, vector: Tensor) -> Tensor:
        values = values.to(torch.promote_types(values.dtype, torch.float32))
        vector = (vector / vector.abs().amax(dim=-1, keepdim=True)).to(values)  # its square stays in range
        unit = vector / vector.norm(dim=-1, keepdim=True)
        return values - (values * unit).sum(dim=-1, keepdim=True) * unit
