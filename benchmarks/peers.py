"""The experiment as a competent user writes it without this package.

Each peer is batched, sorted by length, skips the vocabulary head, and needs one pass for all layers. The
cut is an attention mask (`knockout.mode=renormalize`), which lets the peers keep their fused attention.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from anchoring.lm.engine import attention
from anchoring.lm.engine.layout import Row

Pass = Callable[[Tensor, Tensor | None, Tensor], Tensor]
"""From ids (B T), an additive mask (B 1 T T) or None, and read positions (B) to MLP outputs (B layers W)."""


def generating_batch(device: torch.device, new_tokens: int) -> int:
    """The script's batch size. Larger ones take faster steps, and pad their prompts more."""
    return 256 if device.type != "cpu" else 128 if new_tokens > 50 else 64


def reading_batch(device: torch.device) -> int:
    return 16 if device.type == "cpu" else 64


@contextmanager
def stock(model: Any, *, stock_attention: bool = True) -> Iterator[None]:
    """The model as transformers ships it: torch's default matrix products, and SDPA unless told otherwise."""
    linears = {module: type(module) for module in model.modules() if isinstance(module, nn.Linear)}
    for module in linears:
        module.__class__ = nn.Linear
    model.set_attn_implementation("sdpa" if stock_attention else attention.NAME)
    try:
        yield
    finally:
        model.set_attn_implementation(attention.NAME)
        for module, kind in linears.items():
            module.__class__ = kind


@torch.no_grad()
def run(one_pass: Pass, model: Any, rows: Sequence[Row], batch_size: int, *, cut: bool) -> Tensor:
    """Rows × layers × width. Padding is on the right, where causal attention needs no mask for it."""
    order = torch.tensor([len(row.ids) for row in rows]).argsort()
    outputs = []
    for batch in order.split(batch_size):
        batch_rows = [rows[index] for index in batch]
        ids = nn.utils.rnn.pad_sequence([torch.tensor(row.ids) for row in batch_rows], batch_first=True)
        mask = _cut_mask(batch_rows, ids.shape[1], model.dtype).to(model.device) if cut else None
        reads = torch.tensor([row.read[0] for row in batch_rows], device=model.device)
        outputs.append(one_pass(ids.to(model.device), mask, reads).cpu())
    return torch.cat(outputs)[order.argsort()]


def _cut_mask(rows: Sequence[Row], length: int, dtype: torch.dtype) -> Tensor:
    mask = torch.full((len(rows), 1, length, length), torch.finfo(dtype).min, dtype=dtype).triu(1)
    for index, row in enumerate(rows):
        for key in row.keys:
            mask[index, 0, key + 1 :, key] = torch.finfo(dtype).min
    return mask


class _Stop(Exception):
    pass


def plain(model: Any, depth: int | None = None) -> Pass:
    """transformers with forward hooks, through the first `depth` layers."""
    layers = model.model.layers[:depth]

    def one_pass(ids: Tensor, mask: Tensor | None, reads: Tensor) -> Tensor:
        found: list[Tensor] = []

        def record(module: nn.Module, inputs: Any, output: Tensor) -> None:
            found.append(output[torch.arange(len(ids)), reads])
            if len(found) == len(layers):
                raise _Stop

        with ExitStack() as hooks, suppress(_Stop):
            for layer in layers:
                hooks.enter_context(layer.mlp.register_forward_hook(record))
            model.model(ids, attention_mask=mask, use_cache=False)
        return torch.stack(found, dim=1)

    return one_pass


def with_nnsight(model: Any) -> Pass:
    import nnsight

    wrapped = nnsight.NNsight(model.model)

    def one_pass(ids: Tensor, mask: Tensor | None, reads: Tensor) -> Tensor:
        rows = torch.arange(len(ids))
        with wrapped.trace(ids, attention_mask=mask, use_cache=False):
            found = nnsight.save([layer.mlp.output[rows, reads] for layer in wrapped.layers])
        return torch.stack(found, dim=1)

    return one_pass


def with_transformer_lens(model: Any) -> Pass:
    """This takes `model` over for good."""
    from transformer_lens.model_bridge.sources import build_bridge_from_module

    depth = len(model.model.layers)
    model.set_attn_implementation("eager")
    bridge = build_bridge_from_module(
        model, type(model).__name__, hf_config=model.config, dtype=model.dtype, device=model.device
    )

    def one_pass(ids: Tensor, mask: Tensor | None, reads: Tensor) -> Tensor:
        found: list[Tensor] = []

        def record(output: Tensor, hook: Any) -> None:
            found.append(output[torch.arange(len(ids)), reads])
            if len(found) == depth:
                raise _Stop

        hooks = [(f"blocks.{layer}.mlp.hook_out", record) for layer in range(depth)]
        with suppress(_Stop):
            bridge.run_with_hooks(
                ids, attention_mask=mask, fwd_hooks=hooks, return_type=None, use_cache=False
            )
        return torch.stack(found, dim=1)

    return one_pass


@torch.no_grad()
def generate(
    model: Any, prompts: Sequence[Sequence[int]], batch_size: int, max_new_tokens: int, ends: list[int]
) -> list[list[int]]:
    """Batched greedy `generate`, sorted by length. Each result stops before the first of the `ends`."""
    results, stop = {}, set(ends)
    for batch in torch.tensor([len(ids) for ids in prompts]).argsort().split(batch_size):
        ids = [torch.tensor(prompts[index], device=model.device) for index in batch]
        padded, mask = (
            nn.utils.rnn.pad_sequence(part, batch_first=True, padding_side="left")
            for part in (ids, [torch.ones_like(row) for row in ids])
        )
        output = model.generate(
            padded,
            attention_mask=mask,
            max_new_tokens=max_new_tokens,
            do_sample=False,
            repetition_penalty=1.0,
            eos_token_id=ends,
            pad_token_id=ends[0],
        )
        for index, new in zip(batch.tolist(), output[:, padded.shape[1] :].tolist(), strict=True):
            results[index] = new[: next((at for at, token in enumerate(new) if token in stop), len(new))]
    return [results[index] for index in range(len(prompts))]
