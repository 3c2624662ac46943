"""Refusing an architecture that the knockout would miss, or that packing would get wrong.

A few tokens are compared with the model's own forward pass. They cannot show what happens in long sequences,
so whatever else the model gives to attention must be something that we know.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import eager_mask

from anchoring.errors import UserError
from anchoring.lm.engine import attention
from anchoring.lm.engine.architecture import find_layers, input_device, unsupported
from anchoring.lm.engine.decoder import Decoder, is_out_of_memory
from anchoring.lm.engine.edits import Edit
from anchoring.lm.engine.layout import Past, Row, pack

_EAGER_IN_FLOAT32 = "anchoring_reference"
_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention", "indexed_attention"}


def verified_decoder(model: PreTrainedModel, batch_tokens: int | None = None) -> Decoder:
    """Switch `model` to the packed attention, and check that it still gives the logits of its own.

    This changes the model. A user's model goes through `LoadedModel.borrowed`, which undoes that.
    """
    config = model.config.get_text_config()
    if unknown := set(getattr(config, "layer_types", None) or ()) - _LAYER_TYPES:
        raise unsupported(model, f"it has layers of the type {min(unknown)}")
    with _refusing_errors(model), find_layers(model)[0].register_forward_pre_hook(_one_stream(model)):
        decoder = Decoder(model, batch_tokens)
    _check_calls(decoder)
    with _refusing_errors(model):
        error = _relative_error(decoder)
    if not error <= (1e-3 if torch.finfo(model.dtype).bits >= 32 else 0.2):
        raise unsupported(model, "on packed sequences it does not give the logits of its own forward pass")

    # A window that is set only in a mask is one that the packed attention does not see.
    window = getattr(config, "sliding_window", None)
    types = getattr(config, "layer_types", None) or ["sliding_attention"] * len(decoder.layers)
    if window and any(types[call.layer] == "sliding_attention" and not call.window for call in decoder.calls):
        decoder.context = min(decoder.context or window, window)
    return decoder


@contextmanager
def _refusing_errors(model: PreTrainedModel) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        raise unsupported(model, f"it does not take a custom attention function ({error})") from error


def _one_stream(model: PreTrainedModel) -> Any:
    """A hook that refuses a layer's input unless it is batch × tokens × width."""

    def check(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs[0].ndim > 3 or inputs[0].shape[-1] > model.config.get_text_config().hidden_size:
            raise unsupported(model, "it has several residual streams")

    return check


def _check_calls(decoder: Decoder) -> None:
    model = decoder.model
    if [call.layer for call in decoder.calls] != list(range(len(decoder.layers))):
        raise unsupported(model, "not every layer attends once through transformers' AttentionInterface")
    harmless = {"position_ids"}
    if getattr(model.config.get_text_config(), "index_topk", None):
        harmless |= {"attention_mask", "indices"}  # within `context_length`, they choose every key
    if ignored := frozenset().union(*(call.ignored for call in decoder.calls)) - harmless:
        raise unsupported(model, f"its attention depends on a tensor of its own, `{min(ignored)}`")


def _relative_error(decoder: Decoder) -> float:
    """How far the logits of a packed pass are from the model's own, as a share of their spread."""
    model = decoder.model
    vocabulary = model.config.get_text_config().vocab_size
    ids = torch.randint(vocabulary // 8, vocabulary // 2, (3, 10), generator=torch.Generator().manual_seed(0))
    ids[1, :4] = ids[0, :4]
    layout = pack([Row(tuple(row), tuple(range(len(row)))) for row in ids.tolist()], {}, 0)
    actual = decoder.logits(attention.Pass(layout, Edit(), Past(), keep=False))[0]

    model.set_attn_implementation("eager" if torch.finfo(model.dtype).bits >= 32 else _EAGER_IN_FLOAT32)
    expected = model(ids.to(input_device(model)), use_cache=False).logits.flatten(0, 1).float()
    model.set_attn_implementation(attention.NAME)
    if actual.shape != expected.shape:
        return torch.inf
    return float((actual - expected).norm() / (expected - expected.mean(dim=-1, keepdim=True)).norm())


def _eager_in_float32(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *given: Any, **named: Any
) -> tuple[Tensor, None]:
    """The model's own eager attention. In 16 bits it would round the scores, and be less exact than ours."""
    sources = (vars(sys.modules[kind.__module__]) for kind in type(module).__mro__)
    eager = next(names["eager_attention_forward"] for names in sources if "eager_attention_forward" in names)
    return eager(module, query.float(), key.float(), value.float(), *given, **named)[0].to(query.dtype), None


AttentionInterface.register(_EAGER_IN_FLOAT32, _eager_in_float32)
AttentionMaskInterface.register(_EAGER_IN_FLOAT32, eager_mask)
