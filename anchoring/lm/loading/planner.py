"""Planning a model's dtype, which GPU holds each layer, and batches that fit. Imports no torch.

The same plan is made before a job is queued, from the card's advertised size, and on the node, from the
memory that is free there. More free memory never turns a plan into a refusal.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import ceil, floor

from anchoring.errors import UserError
from anchoring.lm.loading.memory import GIB, Footprint, Workload

_SMALLEST_BATCH = 256
_USEFUL_HALVINGS = 2
"""A batch is useful if it was halved at most this often: by default 2,048 tokens, and 64 short answers."""
_GPUS_IN_A_NODE = 8
_MOST_GPUS = 16
"""The most that a refusal suggests, since a job has one node."""
CONTEXT_GIB = 0.6
"""What CUDA takes from each GPU before any tensor is made."""
_SMALLEST_SHARE = 0.91
"""GiB for each advertised GB on cards that keep their error correction in the same memory (T4, L4, A40)."""


class DoesNotFit(UserError):
    """A model is too large for the memory at hand, even with the smallest batches."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(f"{reason}. {remedy}")
        self.reason, self.remedy = reason, remedy

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.reason, self.remedy)


@dataclass(frozen=True)
class Placement:
    """Where a model's layers go, and how large its batches may be."""

    layers: tuple[int, ...]
    """How many consecutive layers each GPU holds."""
    needed: tuple[int, ...]
    """The bytes that each GPU needs, for weights and to work in."""
    batch_tokens: int
    generation_tokens: int
    """The most tokens whose keys and values may be held while generating. It bounds the rows of a batch."""

    def __str__(self) -> str:
        return (
            f"{' + '.join(map(str, self.layers))} layers on {_gpus(len(self.layers))}, "
            f"up to {max(self.needed) / GIB:.1f} GiB on each, batch_tokens={self.batch_tokens}"
        )


def place(
    model: Footprint, work: Workload, free: Sequence[int], *, gpus: int | None = None, name: str = "The model"
) -> Placement:
    """Spread whole layers evenly over GPUs, with the largest batches that fit, up to those of `work`.

    Args:
        free: The free bytes of each GPU that may be used, the best first. The plan uses the first few.
        gpus: How many to use; by default `fewest_gpus`. Another number is taken only if the smallest batches
            do not fit these.

    Raises:
        DoesNotFit: with the needs of the fullest GPU, and the number of GPUs that would do.
    """
    steps = _ever_smaller(work)
    one_layer = model.weight_bytes(1, first=False, last=False) + model.working_bytes(1, steps[-1])
    while len(free) > 1 and free[-1] < one_layer:  # another process has filled it
        free = free[:-1]
    wanted = min(gpus or fewest_gpus(model, work, free) or 1, len(free))
    for count in (*range(wanted, len(free) + 1), *range(wanted - 1, 0, -1)):
        for smaller in steps:
            if _fits(model, smaller, free[:count]):
                layers, needed = _split(model, smaller, free[:count])
                tokens = min(
                    _generation_tokens(model, smaller, *gpu) for gpu in zip(layers, free, strict=False)
                )
                return Placement(layers, needed, smaller.batch_tokens, tokens)
    raise _refusal(model, steps[-1], free, name)


def fewest_gpus(model: Footprint, work: Workload, free: Sequence[int]) -> int | None:
    """How many of these GPUs leave room for a useful batch, or else for any; None if all are too few.

    A model's GPUs work one at a time, so a further one costs GPU-hours and saves no time.
    """
    steps = _ever_smaller(work)
    for smaller in (steps[: _USEFUL_HALVINGS + 1][-1], steps[-1]):
        for count in range(1, len(free) + 1):
            if _fits(model, smaller, free[:count]):
                return count
    return None


def gpus_to_ask_for(model: Footprint, work: Workload, card: "Card") -> int:
    """`fewest_gpus` of one node; all of them if that is too few, so that the refusal is of a whole node."""
    return fewest_gpus(model, work, [card.free_bytes] * _GPUS_IN_A_NODE) or _GPUS_IN_A_NODE


def _fits(model: Footprint, work: Workload, free: Sequence[int]) -> bool:
    if model.total_bytes > sum(free):  # quicker than splitting it
        return False
    return all(need <= has for need, has in zip(_split(model, work, free)[1], free, strict=True))


def _split(model: Footprint, work: Workload, free: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The layers and the needed bytes of each GPU, such that the fullest is as empty as it can be."""
    working = cache(lambda layers: model.working_bytes(layers, work))

    def needs(gpu: int, layers: int) -> int:
        return model.weight_bytes(layers, first=gpu == 0, last=gpu == len(free) - 1) + working(layers)

    counts = [0] * len(free)
    left_with_one_more = [size - needs(gpu, 1) for gpu, size in enumerate(free)]
    for _ in range(model.depth):
        gpu = left_with_one_more.index(max(left_with_one_more))
        counts[gpu] += 1
        left_with_one_more[gpu] = free[gpu] - needs(gpu, counts[gpu] + 1)
    return tuple(counts), tuple(needs(gpu, layers) for gpu, layers in enumerate(counts))


def _ever_smaller(work: Workload) -> list[Workload]:
    """`work`, halved until a pass has few tokens and then until one answer is generated at a time."""
    steps = [work]
    while (last := steps[-1]).batch_tokens > _SMALLEST_BATCH or last.rows > 1:
        tokens = max(last.batch_tokens // 2, min(_SMALLEST_BATCH, work.batch_tokens))
        steps.append(replace(last, batch_tokens=tokens, rows=max(last.rows // 2, 1)))
    return steps


def _generation_tokens(model: Footprint, work: Workload, layers: int, free: int) -> int:
    """Grows by doubling, so that a little more or less free memory leaves the batches as they are."""
    tokens, room = work.generation_tokens, free - model.weight_bytes(layers, first=True, last=True)
    while model.generating_bytes(layers, work, 2 * tokens) <= room:
        tokens *= 2
    return tokens


def _refusal(model: Footprint, work: Workload, free: Sequence[int], name: str) -> DoesNotFit:
    layers, needed = _split(model, work, free)
    gpu = max(range(len(free)), key=lambda gpu: needed[gpu] - free[gpu])
    weights = model.weight_bytes(layers[gpu], first=gpu == 0, last=gpu == len(free) - 1)
    # Rounded apart, so that a near miss still reads as one.
    need, has = ceil(10 * needed[gpu] / GIB) / 10, floor(10 * free[gpu] / GIB) / 10
    reason = (
        f"{name} does not fit {_gpus(len(free))}: with the smallest batches, "
        f"{'it' if len(free) == 1 else 'the fullest'} needs {need:.1f} GiB and has {has:.1f} GiB free "
        f"({weights / GIB:.1f} GiB of weights with {layers[gpu]} of the {model.depth} layers, "
        "and room to work)"
    )
    counts = range(len(free) + 1, _MOST_GPUS + 1)
    enough = next((n for n in counts if max(_split(model, work, [max(free)] * n)[1]) <= max(free)), None)
    more = f"It fits {enough} such GPUs: set model.gpus={enough}, use" if enough else "Use"
    if model.quantized_bytes:
        fewer = ", or set model.quantization=4bit" if model.quantized_bytes > 1 else ""
        return DoesNotFit(reason, f"{more} larger GPUs{fewer}.")
    return DoesNotFit(reason, f"{more} larger GPUs, or set model.quantization=8bit or model.offload=true.")


def _gpus(count: int) -> str:
    return f"{count} GPU{'s' * (count != 1)}"


def choose_dtype(setting: str, *, has_bfloat16: bool) -> str:
    """The dtype that `model.dtype` means on a device. A CPU, a V100 and a T4 have no bfloat16."""
    if setting != "auto":
        return setting
    return "bfloat16" if has_bfloat16 else "float32"


@dataclass(frozen=True)
class Card:
    """The smallest and slowest common card of an advertised size."""

    name: str
    gib: float
    """The total that torch reports."""
    teraflops: float
    """The maker's peak for dense 16-bit products."""
    terabytes_per_second: float
    """The maker's memory bandwidth."""
    has_bfloat16: bool = True

    @property
    def free_bytes(self) -> int:
        """What a job finds free when it has the card to itself."""
        return int((self.gib - CONTEXT_GIB) * GIB)


_CARDS = {
    16: Card("T4", 14.5, 65, 0.3, has_bfloat16=False),
    24: Card("L4", 21.9, 121, 0.3),
    32: Card("V100", 31.7, 112, 0.9, has_bfloat16=False),
    40: Card("A100", 39.3, 312, 1.5),
    48: Card("A40", 44.3, 150, 0.7),
    80: Card("A100", 79.1, 312, 1.9),
    141: Card("H200", 139.7, 835, 4.8),
}


_WITHOUT_BFLOAT16 = re.compile(
    r"(?<![a-z\d])([kmp]\d\d?0?|g?v100s?|t4g?|(gtx|rtx)?_?[12]0[678]0(ti)?|rtx_?8000)(?![a-z\d])"
    r"|titan|quadro|pascal|volta|turing"
)
_WITH_BFLOAT16 = re.compile(
    r"(?<![a-z\d])((rtx)?a\d+g?|l(4|20|40)s?|g?[hb][1238]00|(rtx)?[345]0[5-9]0(ti)?)(?![a-z\d])"
    r"|ampere|ada|hopper|blackwell"
)


def card(advertised_gb: float, names: str = "") -> Card:
    """The card to plan for. `names` are the cluster's words for it, such as "v100" or "rtx_5090|a100".

    Whether it has bfloat16 follows from those, or else from the oldest common card of its size.
    """
    sized = _card_of_size(advertised_gb)
    if _WITHOUT_BFLOAT16.search(names.lower()):
        return replace(sized, has_bfloat16=False)
    return replace(sized, has_bfloat16=True) if _WITH_BFLOAT16.search(names.lower()) else sized


def _card_of_size(advertised_gb: float) -> Card:
    """A size that is not listed gets the speed of the next smaller card, and a cautious share of its GB."""
    size = max((size for size in _CARDS if size <= advertised_gb), default=min(_CARDS))
    known = _CARDS[size]
    if size == advertised_gb:
        return known
    gib = max(_SMALLEST_SHARE * advertised_gb, known.gib if size < advertised_gb else 0)
    # Unlisted sizes above the T4's are recent cards, or slices of them.
    return replace(known, gib=gib, has_bfloat16=advertised_gb > min(_CARDS))
