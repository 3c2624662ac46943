"""Refusing an architecture that the knockout would miss, or that packing would get wrong."""

import torch
from transformers import PreTrainedModel

from anchoring.errors import UserError
from anchoring.lm.engine import attention
from anchoring.lm.engine.architecture import input_device, unsupported
from anchoring.lm.engine.decoder import Decoder, finite
from anchoring.lm.engine.edits import Edit
from anchoring.lm.engine.layout import Past, Row, pack


def verified_decoder(model: PreTrainedModel, batch_tokens: int | None = None) -> Decoder:
    """Switch `model` to the packed attention, and check that it still gives the logits of its own.

    This changes the model. A user's model goes through `LoadedModel.borrowed`, which undoes that.
    """
    model.eval().requires_grad_(False).set_attn_implementation("eager")
    vocabulary = model.config.get_text_config().vocab_size
    ids = torch.randint(vocabulary // 8, vocabulary // 2, (3, 10), generator=torch.Generator().manual_seed(0))
    ids[1, :4] = ids[0, :4]
    expected = model(ids.to(input_device(model)), use_cache=False).logits
    expected = finite(expected.flatten(0, 1).float())

    decoder = Decoder(model, batch_tokens)
    layout = pack([Row(tuple(row), tuple(range(len(row)))) for row in ids.tolist()], {}, 0)
    state = attention.Pass(layout, Edit(), Past(), keep=False)
    try:
        actual = decoder.forward(state).float()
    except (UserError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise unsupported(model, f"it does not take a custom attention function ({error})") from error

    if [layer for layer, _ in state.attended] != list(range(len(decoder.layers))):
        raise unsupported(model, "not every layer attends once through transformers' AttentionInterface")
    tolerance = 1e-3 if torch.finfo(model.dtype).bits >= 32 else 0.2
    spread = (expected - expected.mean(dim=-1, keepdim=True)).norm()
    if actual.shape != expected.shape or not (actual - expected).norm() <= tolerance * spread:
        raise unsupported(model, "its layers mix tokens in a way other than plain causal attention")

    window = getattr(model.config.get_text_config(), "sliding_window", None)
    if window and not any(seen for _, seen in state.attended):  # the model sets its window only in a mask,
        # which the packed attention does not read, so longer sequences are refused.
        decoder.context = min(decoder.context or window, window)
    return decoder
