"""Adapters for the tiny model, and what to compare a changed model by."""

import peft
import torch

from anchoring.lm.engine.edits import Knockout
from anchoring.lm.engine.layout import Row
from tests.tiny import tiny_model

ROWS = [Row((0, 5, 6, *range(10 + row, 15 + 2 * row)), (7 + row,), keys=(3, 4)) for row in range(4)]


def with_adapter(model, config=None, seed=0):
    """A `PeftModel` whose adapter has random weights, as if trained."""
    torch.manual_seed(seed)
    config = config or peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj", "down_proj"])
    adapted = peft.get_peft_model(model, config)
    with torch.no_grad():
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight += 0.05 * torch.randn_like(weight)
    return adapted.eval()


def save_adapter(folder, base, config=None, seed=0):
    """Returns the adapted model. `base` is what the adapter names as its base."""
    adapted = with_adapter(tiny_model(), config, seed)
    adapted.peft_config["default"].base_model_name_or_path = str(base)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted


def clean_and_cut(decoder, rows=ROWS):
    return decoder.read(rows, "mlp", Knockout(range(4), paired=True))


def logits(model):
    with torch.no_grad():
        return model(torch.tensor([ROWS[-1].ids])).logits


def own_logits(decoder):
    """As `logits`, of a model that a decoder has taken over."""
    decoder.model.set_attn_implementation("eager")
    return logits(decoder.model)
