"""Rows that are too long to have their attention written out: their values, memory and batches."""

import copy
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from anchoring.errors import UserError
from anchoring.lm.engine import attention, layout
from anchoring.lm.engine.decoder import Decoder
from anchoring.lm.engine.edits import AlignedKnockout, HeadGates, Knockout, Saliency
from anchoring.lm.engine.generation import generate
from anchoring.lm.engine.layout import Row
from tests.devices import simulated_devices
from tests.lm import reference
from tests.lm.architectures import build
from tests.lm.test_decoder import MODES, close, literal, some_rows
from tests.lm.test_edits import Sharpen, at_read
from tests.tiny import tiny_model

ROWS = [*some_rows(4), Row((0, 5, 6, 7, 20, 21, 22), (6,), (4,))]
ROWS += [replace(row, ids=(0, 2, *row.ids[2:]), keys=(row.read[0] - 5, row.read[0] - 2)) for row in ROWS[:2]]
"""The last two are cut only near their ends, as a question after a passage is."""


def count_as_long(monkeypatch):
    """Some of `ROWS` are then long, and need several blocks of queries."""
    monkeypatch.setattr(layout, "LONG_ROW_TOKENS", 10)
    monkeypatch.setattr(attention, "BLOCK_QUERIES", 4)
    monkeypatch.setattr(attention, "_WINDOW_QUERIES", 5)
    packed = layout.pack(ROWS, {}, 0)
    assert packed.blocks
    assert {5, 6} & {one.row for one in packed.long_rows}


def passage(length, seed=0):
    return tuple(torch.randint(2, 100, (length,), generator=torch.Generator().manual_seed(seed)).tolist())


@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma2"])
def test_long_rows_equal_the_reference(kind, monkeypatch):
    count_as_long(monkeypatch)
    model = tiny_model(kind)
    decoder = Decoder(copy.deepcopy(model))
    for mode in MODES:
        clean, cut = decoder.read(ROWS, "mlp", Knockout(range(4), mode, paired=True))
        close(cut, literal(model, ROWS, mode=mode))
    close(clean, literal(model, [replace(row, keys=()) for row in ROWS]))
    for row, actual in zip(ROWS, decoder.read(ROWS, "residual", Sharpen())[0, :, 3], strict=True):
        close(actual, at_read(model, row, before=lambda layer, scores: scores.mul_(2)))
    completions = generate(decoder, ROWS, 3, lambda ids: False, Knockout(range(4)))
    for row, completion in zip(ROWS, completions, strict=True):
        assert completion.ids == reference.greedy(model, row.ids, 3, **reference.cutting(row.keys))[0]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("long", [False, True])
def test_a_cut_beside_attention_sinks_equals_the_reference(mode, long, monkeypatch):
    if long:
        count_as_long(monkeypatch)
    model, row = build("gpt_oss"), Row(passage(20), (19,), (3, 12))
    actual = Decoder(copy.deepcopy(model)).activations([row], "residual", Knockout(range(4), mode))
    seen = []
    model.model.layers[3].register_forward_hook(lambda _, __, output: seen.append(output))
    reference.logprobs(model, row.ids, **reference.cutting(row.keys, mode))
    close(actual[0, 0, 3], seen[0][0, -1])


def test_gradients_of_long_rows_equal_those_of_blocks(monkeypatch):
    decoder = Decoder(tiny_model())
    rows = [replace(ROWS[0], queries=(ROWS[0].read[0] - 1,)), *ROWS[1:]]

    def gradients():
        gates, saliency = torch.full((len(rows), 4, 4), 0.5, requires_grad=True), Saliency()
        by_head = torch.autograd.grad(decoder.read(rows, "mlp", HeadGates(gates)).sum(), gates)[0]
        return by_head, saliency.by_query(decoder.activations(rows, "mlp", saliency).sum(), len(rows), 24)

    expected = gradients()
    count_as_long(monkeypatch)
    close(gradients(), expected, 1e-3)


def test_in_bfloat16_an_aligned_cut_equals_the_uncut_pass_until_its_first_layer(monkeypatch):
    count_as_long(monkeypatch)
    decoder = Decoder(tiny_model().bfloat16())
    uncut = decoder.read([replace(row, keys=()) for row in ROWS], "mlp", AlignedKnockout(range(0), start=2))
    cut = decoder.read(ROWS, "mlp", AlignedKnockout(range(2, 4), start=2))
    assert torch.equal(uncut[:, :, :2], cut[:, :, :2])
    assert not torch.equal(uncut[:, :, 2], cut[:, :, 2])


def test_long_rows_run_on_a_device(monkeypatch):
    count_as_long(monkeypatch)
    edit = Knockout(range(4), paired=True)
    for kind in ("llama", "mistral"):
        expected = Decoder(tiny_model(kind)).read(ROWS, "mlp", edit)
        with simulated_devices():
            close(Decoder(tiny_model(kind).to("sim:0")).read(ROWS, "mlp", edit), expected)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma2", "minicpm3"])
def test_the_largest_tensor_grows_linearly_even_if_the_whole_passage_is_cut(kind):
    shape = {"num_hidden_layers": 1, "max_position_embeddings": 2000}
    decoder, sizes = Decoder(build(kind, **shape) if kind == "minicpm3" else tiny_model(kind, **shape)), []
    for length in (600, 1200):
        with LargestTensor() as largest:
            row = Row(passage(length), (length - 1,), tuple(range(length - 5)))
            decoder.activations([row], "mlp", Knockout(range(1)))
        sizes.append(largest.size)
    assert sizes[1] < 2.2 * sizes[0]


def test_a_long_row_starts_a_batch_and_other_questions_on_its_passage_join_it():
    rows = [Row((*passage(100, seed), question), (100,)) for seed in range(3) for question in range(4)]
    batches = Decoder(tiny_model(), 50).batches(rows, Knockout(range(1)), rows)
    assert sorted(batches) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]


@pytest.mark.parametrize("others", [[], ROWS * 5], ids=["alone", "among others"])
@pytest.mark.parametrize("generating", [False, True])
def test_a_row_that_cannot_fit_is_refused_at_once_by_its_length(others, generating):
    decoder, failures = Decoder(tiny_model()), []
    rows = [*others, Row(passage(300), (299,))]

    def small_device(module, inputs):
        if inputs[0].shape[1] > 200:
            failures.append(inputs[0].shape)
            raise torch.OutOfMemoryError

    decoder.layers[0].register_forward_pre_hook(small_device)
    with pytest.raises(UserError, match=r"300 tokens does not fit.*shorten"):
        generate(decoder, rows, 2, lambda ids: False) if generating else decoder.read(rows, "mlp")
    assert len(failures) <= 2


def test_fused_attention_never_goes_to_cudnn_and_leaves_the_users_choice_alone(monkeypatch):
    fused, allowed = torch.nn.functional.scaled_dot_product_attention, []

    def watched(*given, **named):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return fused(*given, **named)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    generate(Decoder(tiny_model(num_hidden_layers=1)), [passage(300)], 3, lambda ids: False)
    assert allowed == [False] * 3
    assert torch.backends.cuda.cudnn_sdp_enabled()
