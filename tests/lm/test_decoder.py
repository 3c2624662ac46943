import copy
import random
from dataclasses import replace
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from anchoring.config import ModelConfig
from anchoring.errors import UserError
from anchoring.lm.engine import cpu
from anchoring.lm.engine.edits import Knockout, Reweight, Saliency
from anchoring.lm.engine.layout import Row, pack
from anchoring.lm.loading.checkpoint import adopt
from tests.lm import reference
from tests.tiny import SHAPES, tiny_model

MODES = ["zero", "renormalize"]


def some_rows(count=5, seed=0):
    """They share a prefix and openings; one is a repeat, and one has another's tokens with other keys."""
    rng = random.Random(seed)
    rows = []
    for _ in range(count - 2):
        ids = (
            0,
            5,
            6,
            7,
            *rng.choice([(8, 9), (8, 10, 11)]),
            *rng.choices(range(2, 600), k=rng.randint(3, 14)),
        )
        keys = tuple(sorted(rng.sample(range(3, len(ids) - 2), 2)))
        rows.append(Row(ids, (len(ids) - rng.randint(1, 2),), keys))
    return [*rows, rows[0], replace(rows[1], keys=(2,))]


def literal(model, rows, site="mlp", mode="zero", layers=lambda layer: None):
    @cache  # some rows are repeats
    def of(row):
        return torch.stack(
            [
                reference.knockout(model, row.ids, row.read[0], row.keys, k, site, mode, layers(k))
                for k in range(model.config.num_hidden_layers)
            ]
        )

    return torch.stack([of(row) for row in rows])


def close(actual, expected, tolerance=2e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


@pytest.fixture(scope="module", params=list(SHAPES))
def pair(request):
    model = tiny_model(request.param)
    return model, adopt(copy.deepcopy(model))


@pytest.fixture(scope="module")
def llama():
    return adopt(tiny_model())


@pytest.mark.parametrize(
    ("site", "mode"), [("mlp", "zero"), ("attention", "renormalize"), ("residual", "zero")]
)
def test_one_pass_equals_a_pass_per_example_and_layer(pair, site, mode):
    (model, decoder), rows = pair, some_rows()
    clean, cut = decoder.read(rows, site)[0], decoder.read(rows, site, Knockout(range(4), mode))[0]
    close(clean, literal(model, [replace(row, keys=()) for row in rows], site))
    close(cut, literal(model, rows, site, mode))
    assert (clean - cut).abs().max() > 0.1


@pytest.mark.parametrize("mode", MODES)
def test_a_layer_range(pair, mode):
    (model, decoder), rows = pair, some_rows()
    clean, cut = decoder.read(rows, "mlp", Knockout(range(1, 3), mode, paired=True))
    close(cut, literal(model, rows, mode=mode, layers=lambda layer: range(1, 3)))
    close(clean, decoder.read(rows, "mlp")[0])


@pytest.mark.parametrize(("mode", "width"), [("zero", 1), ("renormalize", 2), ("zero", 3), ("zero", 6)])
def test_a_window_ends_at_the_probe(pair, mode, width):
    (model, decoder), rows = pair, some_rows()
    cut = decoder.read(rows, "residual", Knockout(range(4), mode, window=width))[-1]
    close(cut, literal(model, rows, "residual", mode, lambda layer: range(layer - width + 1, layer + 1)))


def test_the_default_model_equals_the_reference(default_decoder):
    model = AutoModelForCausalLM.from_pretrained(
        ModelConfig().id, dtype="float32", attn_implementation="eager"
    )
    rows = some_rows(4)[:2]
    for at, (row, mode) in enumerate(zip(rows, MODES, strict=True)):
        actual = default_decoder.read(rows, "mlp", Knockout(range(30), mode))[0, at]
        for layer in (0, 11, 20, 29):
            expected = reference.knockout(model, row.ids, row.read[0], row.keys, layer, mode=mode)
            assert (actual[layer] - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("mode", MODES)
def test_an_empty_cut_changes_nothing(llama, mode):
    rows = [replace(row, keys=()) for row in some_rows()]
    assert torch.equal(llama.read(rows, "mlp", Knockout(range(4), mode)), llama.read(rows, "mlp"))


def test_in_bfloat16_layers_before_the_cut_match_their_clean_lane_exactly():
    clean, cut = adopt(tiny_model().bfloat16()).read(some_rows(30), "mlp", Knockout(range(2, 4), paired=True))
    assert torch.equal(clean[:, :2], cut[:, :2])
    assert not torch.equal(clean[:, 2], cut[:, 2])


@pytest.mark.parametrize("batch_tokens", [1, 20, 64])
def test_batch_size_and_row_order_do_not_matter(llama, batch_tokens):
    rows, edit = some_rows(20), Knockout(range(4))
    close(
        adopt(tiny_model(), batch_tokens).read(rows[::-1], "mlp", edit).flip(1), llama.read(rows, "mlp", edit)
    )


@st.composite
def tangled_rows(draw):
    """So few distinct tokens that rows are often prefixes or repeats of each other."""
    ids = tuple(draw(st.lists(st.integers(2, 3), min_size=1, max_size=6)))
    position = st.integers(0, len(ids) - 1)
    return Row(ids, (draw(position),), tuple(sorted(draw(st.sets(position)))))


@settings(max_examples=50)
@given(st.lists(tangled_rows(), min_size=1, max_size=5))
def test_sharing_tokens_never_changes_a_row(llama, rows):
    edit = Knockout(range(4))
    alone = torch.cat([llama.activations([row], "mlp", edit) for row in rows], dim=1)
    close(llama.read(rows, "mlp", edit), alone)


def test_shared_and_unread_tokens_are_not_computed():
    rows = [Row((1, 2, 3, 4, 5), (3,)), Row((1, 2, 3, 6), (3,)), Row((1, 2, 3, 4), (3,), keys=(1,))]
    assert pack(rows, {}, 0).tokens.tolist() == [1, 2, 3, 4, 6, 3, 4]


def test_running_out_of_memory_halves_the_batch(llama):
    decoder, rows = adopt(tiny_model(), 512), some_rows(30)

    def small_device(module, inputs):
        if inputs[0].shape[1] > 60:
            raise torch.OutOfMemoryError

    decoder.layers[2].register_forward_pre_hook(small_device)
    close(decoder.read(rows, "mlp"), llama.read(rows, "mlp"))
    assert decoder.batch_tokens <= 64


def test_an_example_that_never_fits_is_a_clear_error(llama):
    def run(batch):
        raise torch.OutOfMemoryError

    with pytest.raises(UserError, match="does not fit"):
        adopt(tiny_model()).map(some_rows(), run)


def test_reweighting_from_remembered_prompts_equals_the_reference(pair):
    model, decoder = pair
    rows = [replace(row, queries=(row.read[0] - 1, row.read[0])) for row in some_rows()]
    scale = torch.rand(len(rows), 4, generator=torch.Generator().manual_seed(0)) * 2
    past = decoder.remember([row.ids[: row.queries[0]] for row in rows], decoder.prefix(rows), depth=3)
    actual = decoder.activations(rows, "mlp", Reweight(scale), past, depth=3)[0, :, -1]
    for index, row in enumerate(rows):

        def multiply(layer, weights, index=index, row=row):
            for query in row.queries:
                weights[:, query, [key for key in row.keys if key < query]] *= scale[index, layer]

        close(actual[index], reference.site_output(model, row.ids, row.read[0], 2, "mlp", after=multiply))


def test_saliency_equals_finite_differences():
    model = tiny_model(num_hidden_layers=2).double()
    rows = [Row((0, 5, 9, 30, 41, 17), (5,), (2, 3)), Row((0, 5, 9, 30, 77), (4,), (2,))]
    direction = torch.randn(32, dtype=torch.float64)
    edit = Saliency()
    output = adopt(copy.deepcopy(model)).activations(rows, "mlp", edit)[0, :, -1]
    actual = edit.by_query(torch.nn.functional.softplus(output @ direction).sum(), 2, 6)

    def loss(row, edge, factor):
        def nudge(layer, weights):
            if layer == edge[0]:
                weights[edge[1:]] *= factor

        output = reference.site_output(model, row.ids, row.read[0], 1, "mlp", after=nudge)
        return torch.nn.functional.softplus(output @ direction)

    expected = torch.zeros_like(actual)
    for index, row in enumerate(rows):
        pairs = [(query, key) for key in row.keys for query in range(key + 1, len(row.ids))]
        for edge in [(layer, head, *pair) for layer in range(2) for head in range(4) for pair in pairs]:
            expected[index, edge[2]] += abs(loss(row, edge, 1.01) - loss(row, edge, 0.99)) / 0.02 / 4
    assert expected.max() > 0.01
    close(actual, expected, 1e-3)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_onednn_linear_matches_torch_with_gradients():
    plain = torch.nn.Linear(24, 40).requires_grad_(False)
    fast = copy.deepcopy(plain)
    cpu.use_onednn(fast)
    inputs = torch.randn(2, 9, 24, requires_grad=True)
    close(fast(inputs), plain(inputs))
    close(*(torch.autograd.grad(layer(inputs).square().sum(), inputs)[0] for layer in (fast, plain)))


@pytest.mark.parametrize(
    "cut",
    [
        Knockout(range(1, 3), paired=True),
        Knockout(range(1, 2), window=2),
        Knockout(range(1, 4), heads=[(0, 1), (2, 0)], paired=True),
        Knockout(range(0), paired=True),
    ],
)
def test_a_cut_reaches_exactly_the_reads_that_it_changes(cut):
    ids = (0, 5, 6, 7, 8, 9)
    rows = [Row(ids, (5,), (2,)), Row(ids, (5,)), Row(ids, (3,), (3,))]
    clean, under_cut = adopt(tiny_model()).read(rows, "mlp", cut)
    changed = (clean - under_cut).abs().amax(dim=-1) > 1e-5
    assert torch.equal(cut.reaches(rows, changed.shape[1]), changed)
