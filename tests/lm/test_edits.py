"""Edits by head, writes to a site, and edits while generating, each against the literal reference."""

import copy
import textwrap
from contextlib import nullcontext
from dataclasses import dataclass, replace

import pytest
import torch
from accelerate import dispatch_model
from hypothesis import given, settings
from hypothesis import strategies as st

from anchoring.errors import UserError
from anchoring.lm.engine.edits import AddVector, Edit, HeadGates, Knockout, RemoveDirection, Reweight
from anchoring.lm.engine.generation import generate, token_logprobs
from anchoring.lm.engine.layout import Past, Row
from anchoring.lm.loading.checkpoint import adopt
from tests.lm import reference
from tests.lm.test_decoder import MODES, close, some_rows, tangled_rows
from tests.tiny import tiny_model

ROWS = some_rows(5)
HEADS = [(0, 1), (0, 2), (1, 3), (2, 0)]
EVERY_HEAD = [(layer, head) for layer in range(4) for head in range(4)]


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


VECTOR = 3 * randn(32)


def with_decoder(model):
    """Batches are so small that `ROWS` needs several."""
    return model, adopt(copy.deepcopy(model), 30)


@pytest.fixture(scope="module", params=["llama", "gemma2", "gpt2"])
def pair(request):
    return with_decoder(tiny_model(request.param))


@pytest.fixture(scope="module")
def llama():
    return with_decoder(tiny_model())


def at_read(model, row, layer=3, site="residual", **softmax):
    return reference.site_output(model, row.ids, row.read[0], layer, site, **softmax)


@pytest.mark.parametrize("mode", MODES)
def test_cutting_some_heads(pair, mode):
    model, decoder = pair
    clean, cut = decoder.read(ROWS, "residual", Knockout(range(4), mode, paired=True, heads=HEADS))[:, :, 3]
    for index, row in enumerate(ROWS):
        close(cut[index], at_read(model, row, **reference.cutting(row.keys, mode, HEADS)))
        close(clean[index], at_read(model, row))
    assert (clean - cut).abs().max() > 0.1


@pytest.mark.parametrize("mode", MODES)
def test_cutting_every_head_is_the_ordinary_cut_and_none_is_no_cut(llama, mode):
    def read(layers, heads=None):
        return llama[1].read(ROWS, "mlp", Knockout(layers, mode, heads=heads))

    assert torch.equal(read(range(1, 3), EVERY_HEAD), read(range(1, 3)))
    assert torch.equal(read(range(4), []), read(range(0)))


def test_each_row_gets_its_own_gates_in_any_batch(pair):
    (model, decoder), gates = pair, randn(len(ROWS), 4, 4).abs()
    actual = decoder.read(ROWS, "residual", HeadGates(gates))[0, :, 3]
    for index, row in enumerate(ROWS):

        def multiply(layer, weights, own=gates[index], row=row):
            for key in row.keys:
                weights[:, key + 1 :, key] *= own[layer, :, None]

        close(actual[index], at_read(model, row, after=multiply))
    alike = gates[:, :, :1].expand(-1, -1, 4)
    close(decoder.read(ROWS, "mlp", Reweight(alike[:, :, 0])), decoder.read(ROWS, "mlp", HeadGates(alike)))


@pytest.mark.parametrize(
    ("make", "shape"),
    [(HeadGates, (len(ROWS), 4, 4)), (lambda vector: AddVector("mlp", 1, vector, "keys"), (32,))],
)
def test_gradients_equal_finite_differences(make, shape):
    decoder = adopt(tiny_model().double(), 30)

    def total(values):
        return decoder.read(ROWS, "mlp", make(values))[0, :, 3].sum()

    values, direction = torch.ones(shape).double().requires_grad_(), randn(*shape).double()
    slope = (torch.autograd.grad(total(values), values)[0] * direction).sum()
    assert slope.abs() > 0.1
    close(slope, (total(values + 1e-3 * direction) - total(values - 1e-3 * direction)) / 2e-3, 1e-2)


POSITIONS = {
    "keys": ("keys", lambda row: row.keys),
    "read": ("read", lambda row: row.read),
    "from_read": ("from_read", lambda row: range(row.read[0], 99)),
    "all": ("all", lambda row: range(99)),
    "in the shared prefix": ([1], lambda row: [1]),
    "slice": (slice(2, None), lambda row: range(2, 99)),
    "function": (lambda row: [len(row.ids) // 2], lambda row: [len(row.ids) // 2]),
}


LITERAL = {AddVector: reference.adding, RemoveDirection: reference.removing}


def assert_writes(model, decoder, kind, site, name, vector):
    given, expected = POSITIONS[name]
    clean, written = decoder.read(ROWS, site, kind(site, 1, vector, given, paired=True))
    close(clean, decoder.read(ROWS, site)[0])
    assert (clean - written).abs().max() > 0.05
    for index, row in enumerate(ROWS):
        with LITERAL[kind](model, site, 1, vector.expand(len(ROWS), -1)[index], expected(row)):
            for layer in (1, 3):
                close(written[index, layer], at_read(model, row, layer, site))


@pytest.mark.parametrize("site", ["mlp", "attention", "residual"])
@pytest.mark.parametrize("kind", LITERAL)
def test_a_vector_edit_at_each_site(pair, kind, site):
    assert_writes(*pair, kind, site, "slice", VECTOR)


@pytest.mark.parametrize("name", list(POSITIONS))
@pytest.mark.parametrize("kind", LITERAL)
def test_each_rows_own_vector_by_position(llama, kind, name):
    assert_writes(*llama, kind, "residual", name, 3 * randn(len(ROWS), 32))


@pytest.mark.parametrize("scale", [1e-30, -1.0, 1e30])
def test_nothing_of_a_removed_direction_is_left_whatever_its_length(llama, scale):
    clean, removed = llama[1].read(ROWS, "mlp", RemoveDirection("mlp", 1, scale * VECTOR, paired=True))
    assert (clean[:, 1] @ VECTOR).abs().max() > 1
    close(removed[:, 1] @ VECTOR, torch.zeros(len(ROWS)))


def test_in_bfloat16_a_write_matches_its_clean_lane_exactly_until_it_adds_something():
    decoder = adopt(tiny_model().bfloat16())
    assert torch.equal(*decoder.read(ROWS, "mlp", AddVector("mlp", 2, 0 * VECTOR, "all", paired=True)))
    clean, written = decoder.read(ROWS, "mlp", AddVector("mlp", 2, VECTOR, paired=True))
    assert torch.equal(clean[:, :2], written[:, :2])
    assert torch.equal(written[:, 2], (clean[:, 2] + VECTOR).bfloat16())


class ByLength(Edit):
    """Declares nothing, and edits tokens that rows share by something that they do not share."""

    def write(self, layer, site, values, tokens):
        chosen = tokens.where(lambda row, position: position == len(row.ids) % 3)
        return values + VECTOR * chosen if (layer, site) == (0, "mlp") else values


class CutAndWrite(Knockout):
    """What `Knockout` declares is not true of this subclass."""

    write = ByLength.write


class Sharpen(Edit):
    def scores(self, layer, scores, block):
        return 2 * scores


@pytest.mark.parametrize(
    "edit", [ByLength(), CutAndWrite(range(4)), Sharpen()], ids=lambda e: type(e).__name__
)
def test_no_remembered_token_escapes_a_users_edit(llama, edit):
    model, decoder = llama
    past = decoder.remember([row.ids for row in ROWS], decoder.prefix(ROWS))
    remembered = decoder.activations(ROWS, "residual", edit, past)[0, :, 3]
    close(remembered, decoder.read(ROWS, "residual", edit)[0, :, 3])
    for row, actual in zip(ROWS, remembered, strict=True):
        if isinstance(edit, Sharpen):
            close(actual, at_read(model, row, before=lambda layer, scores: scores.mul_(2)))
            continue
        with reference.adding(model, "mlp", 0, VECTOR, [len(row.ids) % 3]):
            keys = row.keys if isinstance(edit, Knockout) else ()
            close(actual, at_read(model, row, **reference.cutting(keys)))


@settings(max_examples=30)
@given(
    st.lists(tangled_rows(), min_size=2, max_size=4),
    st.sampled_from([ByLength(), *(AddVector("mlp", 0, VECTOR, at) for at in ("keys", "read", [1]))]),
)
def test_a_row_is_written_alike_alone_and_in_a_batch(llama, rows, edit):
    alone = torch.cat([llama[1].activations([row], "mlp", edit) for row in rows], dim=1)
    close(llama[1].read(rows, "mlp", edit), alone)


def test_the_example_in_the_docstring_silences_a_site(llama):
    example = Edit.__doc__[Edit.__doc__.index("):\n") + 3 : Edit.__doc__.index("That is all")]
    exec(textwrap.dedent(example), names := {"dataclass": dataclass, "Edit": Edit})
    rows = [Row((0, 5, 6), (1,), (1,)), Row((0, 5, 6), (1,))]
    silenced, kept = llama[1].read(rows, "mlp", names["Silence"](2))[0, :, 2]
    assert not silenced.any()
    close(kept, llama[1].read(rows, "mlp")[0, 1, 2])


def test_edits_apply_to_a_model_that_accelerate_has_split(llama, tmp_path):
    model = tiny_model()
    places = {f"model.layers.{layer}": "disk" if layer % 2 else "cpu" for layer in range(4)}
    places |= dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
    split = adopt(dispatch_model(model, places, offload_dir=tmp_path))
    for edit in (AddVector("residual", 1, VECTOR, "keys"), HeadGates(randn(len(ROWS), 4, 4))):
        close(split.read(ROWS, "residual", edit), llama[1].read(ROWS, "residual", edit))


def test_tokens_before_the_first_position_are_still_shared(llama):
    rows = [Row((1, 2, 3, 4), (3,)), Row((1, 2, 3, 5), (3,))]
    layout = llama[1].prepare(rows, AddVector("mlp", 0, VECTOR, [2]), Past()).layout
    assert layout.tokens.tolist() == [1, 2, 3, 4, 3, 5]


# The last two have the same tokens and differ only in what generated tokens may attend to.
PROMPTS = [
    *ROWS[:2],
    replace(ROWS[2], queries=(len(ROWS[2].ids) + 1,)),
    Row((0, 5, 6), (2,), (2,)),
    Row((0, 5, 6), (2,)),
]
VECTORS = 3 * randn(len(PROMPTS), 32)


def literally(model, edit, index):
    """A context and options under which the reference applies `edit` to one of `PROMPTS`."""
    row = PROMPTS[index]
    if isinstance(edit, Knockout):
        return nullcontext(), reference.cutting(row.keys, edit.mode, edit.heads, row.queries)
    positions = POSITIONS[edit.positions][1](row)
    return LITERAL[type(edit)](model, "residual", 1, VECTORS[index], positions), {}


WHILE_GENERATING = [
    Knockout(range(4)),
    Knockout(range(4), "renormalize", heads=HEADS),
    AddVector("residual", 1, VECTORS, "from_read"),
    AddVector("residual", 1, VECTORS, "read"),
    RemoveDirection("residual", 1, VECTORS, "all"),
]


@pytest.mark.parametrize("edit", WHILE_GENERATING)
def test_generation_under_an_edit_token_for_token(llama, edit):
    (model, decoder), ends = llama, range(1, 600, 7)

    def run(edit):
        return generate(decoder, PROMPTS, 6, lambda ids: ids[-1] in ends, edit)

    completions = run(edit)
    for index, completion in enumerate(completions):
        context, softmax = literally(model, edit, index)
        with context:
            ids, logprobs = reference.greedy(model, PROMPTS[index].ids, 6, ends, **softmax)
        assert completion.ids == ids
        assert completion.logprobs == pytest.approx(logprobs, abs=1e-3)
    assert [one.ids for one in completions] != [one.ids for one in run(None)]


@pytest.mark.parametrize("edit", WHILE_GENERATING)
def test_token_logprobs_under_an_edit_and_in_its_clean_lane(llama, edit):
    model, decoder = llama
    answers = [(9, 40, 41), (7,), (300, 2, 2, 8), (7, 8), (7, 8)]
    found = token_logprobs(decoder, PROMPTS, answers, replace(edit, paired=True))
    for index, (row, answer) in enumerate(zip(PROMPTS, answers, strict=True)):
        at = torch.arange(len(answer)) + len(row.ids) - 1, torch.tensor(answer)
        close(found[index][0], reference.logprobs(model, row.ids + answer)[at])
        context, softmax = literally(model, edit, index)
        with context:
            close(found[index][1], reference.logprobs(model, row.ids + answer, **softmax)[at])


@dataclass
class Forgetful(Edit):
    def write(self, layer, site, values, tokens):
        if layer == 2:
            return 2 * values


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Knockout(range(4), heads=[(4, 0)]), "no head 0 in layer 4"),
        (lambda: Knockout(range(4), heads=[(0, 4)]), "heads 0 to 3"),
        (lambda: Knockout(range(4), heads=[(0, -1)]), "no head -1"),
        (lambda: Knockout(range(4), heads=(1, 2)), "pairs"),
        (lambda: Knockout(range(4), "renormalise"), "zero or renormalize"),
        (lambda: Knockout(3), "range"),
        (lambda: Knockout(range(4), window=0), "at least 1"),
        (lambda: HeadGates(torch.ones(len(ROWS), 4, 2)), "rows × layers × heads"),
        (lambda: Reweight(torch.ones(len(ROWS) + 1, 4)), "rows × layers"),
        (lambda: AddVector("mlp", -1, VECTOR), "no layer -1"),
        (lambda: AddVector("MLP", 1, VECTOR), "mlp, attention or residual"),
        (lambda: AddVector("mlp", 1, VECTOR[:1]), r"shape \(32,\)"),
        (lambda: AddVector("mlp", 1, VECTOR / 0), "NaN or infinity"),
        (lambda: AddVector("mlp", 1, VECTOR, "last"), "keys, read"),
        (lambda: AddVector("mlp", 1, VECTOR, [-1]), "from 0 up"),
        (lambda: AddVector("mlp", 1, VECTOR, slice(-2, None)), "from 0 up"),
        (lambda: AddVector("mlp", 1, VECTOR, 3), "list or a slice"),
        (lambda: RemoveDirection("mlp", 1, 0 * VECTOR), "no direction"),
        (Forgetful, "Forgetful.write must return"),
        (lambda: Row((1, 2), (2,)), "cannot be read"),
        (lambda: Row((1, 2), (1,), (-1,)), "count from 0"),
        (lambda: Row((1, 2), 1), "sequence of whole numbers"),
    ],
)
def test_what_does_not_fit_is_a_clear_error(llama, make, message):
    with pytest.raises(UserError, match=message):
        llama[1].read(ROWS, "mlp", make())
    assert not any(module._forward_hooks for module in llama[1].model.modules())


def test_edits_that_cannot_generate_or_score_are_refused(llama):
    decoder, window = llama[1], Knockout(range(4), window=2)
    with pytest.raises(UserError, match="window"):
        generate(decoder, ROWS, 2, lambda ids: False, window)
    with pytest.raises(UserError, match="window"):
        token_logprobs(decoder, ROWS[:1], [[5]], window)
    with pytest.raises(UserError, match="paired=False"):
        generate(decoder, ROWS, 2, lambda ids: False, Knockout(range(4), paired=True))
    with pytest.raises(UserError, match="one continuation"):
        token_logprobs(decoder, ROWS[:1], [[]])
