"""A tiny random model, run as a job runs it and compared with the method done literally.

The reference is transformers' own eager attention, in float32 on the CPU, on one example at a time.
Each comparison returns a relative error: 0 is exact, and a missing effect gives 1.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from transformers import LlamaConfig, LlamaForCausalLM

from anchoring.config import ModelConfig
from anchoring.config.model import Quantization
from anchoring.lm.engine.edits import Knockout, Reweight
from anchoring.lm.engine.generation import generate, token_logprobs
from anchoring.lm.engine.layout import Row
from anchoring.lm.loading import gpus, quantization
from anchoring.lm.loading.checkpoint import Checkpoint
from anchoring.lm.loading.quiet import without_bars

_VOCABULARY = 128
_NEW_TOKENS = 4


class _ScaledEdges(TorchFunctionMode):
    """After each layer's softmax, multiplies the attention to `keys` from later tokens by `scale[layer]`."""

    def __init__(self, keys: Sequence[int], scale: Tensor) -> None:
        super().__init__()
        self.keys, self.scales = keys, iter(scale)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if func is not torch.nn.functional.softmax:
            return result
        edges = torch.zeros(result.shape[-2:], dtype=torch.bool)
        for key in self.keys:
            edges[key + 1 :, key] = True
        return result * torch.where(edges, next(self.scales), 1.0)


class Trial:
    """Saves the model in the empty `folder`, and loads it with at least one layer on every visible GPU."""

    def __init__(
        self, folder: Path, device: torch.device, dtype: str, bits: Quantization | None = None
    ) -> None:
        count = 0 if device.type == "cpu" else len(gpus.free_bytes())
        self.depth = max(count, 4)
        self.reference = _saved_model(folder, self.depth, dtype)
        checkpoint = Checkpoint(ModelConfig(id=str(folder), gpus=count, quantization=bits), "", device, dtype)
        checkpoint.folder = folder  # it has no tokenizer, which a folder's check would ask for
        self.decoder = checkpoint.decoder
        self.devices = {weight.device for weight in self.decoder.model.parameters()}
        self.rows = _rows(8)
        self.weight_error = self._round_reference() if bits else 0.0
        """How far the quantised weights, which the reference then takes on, are from the saved ones."""

    def generation_error(self) -> float:
        """Greedy decoding: the log-probability of each token, which must also be the reference's highest."""
        completions = generate(self.decoder, self.rows, _NEW_TOKENS, lambda ids: False)
        found, expected = [], []
        for row, completion in zip(self.rows, completions, strict=True):
            logprobs = self._logprobs(row, completion.ids[:-1], torch.ones(self.depth))[-_NEW_TOKENS:]
            chosen = logprobs[range(_NEW_TOKENS), completion.ids]
            found += [torch.tensor(completion.logprobs)] * 2
            expected += [chosen, logprobs.amax(dim=1)]
        return _error(torch.cat(found), torch.cat(expected))

    def knockout_error(self) -> float:
        """How much the knockout changes each layer's MLP output."""
        clean, cut = self.decoder.read(self.rows, "mlp", Knockout(range(self.depth), paired=True)).float()
        expected = [self._mlp_outputs(row, 0.0) - self._mlp_outputs(row, 1.0) for row in self.rows]
        return _error(cut - clean, torch.stack(expected))

    def gradient_error(self) -> float:
        """The gradient of a token's log-probability with respect to the weight of each layer's edges."""
        scale = torch.ones(len(self.rows), self.depth, requires_grad=True)
        logprobs = token_logprobs(self.decoder, self.rows, [[0]] * len(self.rows), Reweight(scale))
        literal = [
            self._logprobs(row, [], row_scale)[-1, 0] for row, row_scale in zip(self.rows, scale, strict=True)
        ]
        found, expected = (
            torch.autograd.grad(torch.stack(values).sum(), scale)[0] for values in (logprobs, literal)
        )
        return _error(found, expected)

    def activations(self, examples: int) -> Tensor:
        """Examples × width: the last layer's activations, on the model's first device, to fit a probe on."""
        return self.decoder.read(_rows(examples), "mlp")[0, :, -1].to(self.decoder.device)

    def _round_reference(self) -> float:
        errors = []
        for name, layer in self.reference.model.layers.named_modules(prefix="model.layers"):
            if isinstance(layer, torch.nn.Linear):
                rounded = quantization.unpacked(self.decoder.model.get_submodule(name), torch.float32).cpu()
                errors.append(_error(rounded, layer.weight))
                layer.weight.copy_(rounded)
        return max(errors)

    def _logprobs(self, row: Row, continuation: Sequence[int], scale: Tensor) -> Tensor:
        with _ScaledEdges(row.keys, scale):
            output = self.reference(torch.tensor([[*row.ids, *continuation]]), use_cache=False)
        return output.logits[0].log_softmax(dim=-1)

    def _mlp_outputs(self, row: Row, scale: float) -> Tensor:
        seen: list[Tensor] = []
        hooks = [
            layer.mlp.register_forward_hook(lambda module, inputs, output: seen.append(output[0, -1]))
            for layer in self.reference.model.layers
        ]
        self._logprobs(row, [], torch.full((self.depth,), scale))
        for hook in hooks:
            hook.remove()
        return torch.stack(seen)


def _saved_model(folder: Path, depth: int, dtype: str) -> Any:
    """A float32 model whose weights `dtype` holds exactly. They are large enough for attention to matter."""
    shape: dict[str, Any] = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": depth}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": _VOCABULARY}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model: Any = LlamaForCausalLM(LlamaConfig(initializer_range=0.1, **shape))
    model.eval().requires_grad_(False).set_attn_implementation("eager")
    for weight in model.parameters():
        weight.copy_(weight.to(getattr(torch, dtype)))
    with without_bars():
        model.save_pretrained(folder)
    return model


def _rows(count: int) -> list[Row]:
    """Rows of several lengths with a shared beginning, as a job's prompts have."""
    random = torch.Generator().manual_seed(0)
    endings = [torch.randint(_VOCABULARY, (6 + row % 5,), generator=random).tolist() for row in range(count)]
    return [Row((1, 2, 3, *ids), read=(len(ids) + 2,), keys=(3, 4, 6)) for ids in endings]


def _error(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm())
