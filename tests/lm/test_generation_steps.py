"""How generation keeps its rows: sharing, room, running out of memory, and what a step costs on a device."""

import copy
from itertools import pairwise

import pytest
import torch

from anchoring import progress
from anchoring.errors import UserError
from anchoring.lm.engine import generation
from anchoring.lm.engine.decoder import Decoder
from anchoring.lm.engine.edits import AddVector, Knockout
from anchoring.lm.engine.generation import generate
from anchoring.lm.engine.kv_cache import Step
from anchoring.lm.engine.layout import Row
from benchmarks.counts import step_costs
from tests.devices import simulated_devices
from tests.lm import reference
from tests.tiny import tiny_model

ENDS = range(1, 600, 6)
PROMPTS = [(0, 5, 6, *range(10 + row, 12 + 3 * row)) for row in range(10)]


def stops(ids):
    return ids[-1] in ENDS


def watch(decoder, see):
    """Calls `see` with the state of each pass, once it has run."""
    return decoder.model.register_forward_hook(
        lambda _, __, given, ___: see(given["anchoring"]), with_kwargs=True
    )


@pytest.fixture(scope="module")
def model():
    return tiny_model(num_hidden_layers=2)


@pytest.fixture
def decoder(model):
    return Decoder(copy.deepcopy(model))


@pytest.fixture(scope="module")
def check(model):
    expected = [reference.greedy(model, prompt, 9, ENDS) for prompt in PROMPTS]
    assert len({len(ids) for ids, _ in expected}) > 3

    def check(completions):
        for completion, (ids, logprobs) in zip(completions, expected, strict=True):
            assert completion.ids == ids
            assert completion.logprobs == pytest.approx(logprobs, abs=1e-4)

    return check


def test_ended_rows_make_room_for_waiting_ones_within_the_plan(decoder, check):
    held, ages = [], []

    def see(state):
        stores = [store for bucket in state.buckets for store in bucket.stores.values()]
        held.append(state.shared + sum(store.numel() * 4 for store in stores) / decoder.token_bytes)

    def choose(logits, rows, steps):
        ages.append(set(steps))
        return logits.argmax(dim=-1)

    decoder.generation_tokens = 120
    with watch(decoder, see):
        check(generate(decoder, PROMPTS, 9, stops, choose=choose))
    assert 90 < max(held) <= 120
    assert max(map(len, ages)) > 1


def test_without_a_plan_a_rows_room_grows_with_its_answer(decoder, check, monkeypatch):
    monkeypatch.setattr(generation, "_USUAL_ANSWER_TOKENS", 1)
    check(generate(decoder, PROMPTS, 9, stops))


@pytest.mark.parametrize("in_step", [False, True])
def test_running_out_of_memory_gives_the_same_answers(decoder, check, in_step):
    failures = []

    def small_device(state):
        if isinstance(state, Step) == in_step and len(state.layout.reads) > 3:
            failures.append(state)
            raise torch.OutOfMemoryError

    with watch(decoder, small_device):
        check(generate(decoder, PROMPTS, 9, stops))
    assert failures


def test_an_answer_that_never_fits_is_a_clear_error(decoder):
    def no_device(state):
        raise torch.OutOfMemoryError

    with watch(decoder, no_device), pytest.raises(UserError, match="does not fit"):
        generate(decoder, PROMPTS, 9, stops)


def test_a_repeated_prompt_is_computed_once_and_continued_apart(decoder, model):
    prompts, computed = [PROMPTS[1], PROMPTS[3]] * 3, []

    def choose(logits, rows, steps):
        return torch.tensor([100 + 10 * row + step for row, step in zip(rows, steps, strict=True)])

    with watch(decoder, lambda state: computed.append(len(state.layout.tokens))):
        completions = generate(decoder, prompts, 3, lambda ids: False, choose=choose)
    assert computed == [len(PROMPTS[1]) + len(PROMPTS[3]) - 6, 6, 6]
    for row, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
        assert completion.ids == [100 + 10 * row + step for step in range(3)]
        expected = reference.logprobs(model, [*prompt, *completion.ids])[range(-4, -1), completion.ids]
        assert completion.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def test_in_bfloat16_the_shared_prefix_adds_no_error_to_attention(model):
    """The prefix has the weight of one key with a large bias, which bfloat16 alone would round badly."""
    decoder, outputs = Decoder(copy.deepcopy(model).bfloat16()), []
    first = decoder.layers[0].self_attn
    first.q_proj.bias, first.k_proj.bias = (
        torch.nn.Parameter(torch.tensor([0, 0, 0, 16.0] * count).bfloat16()) for count in (8, 4)
    )
    first.o_proj.register_forward_pre_hook(lambda _, inputs: outputs.append(inputs[0].float()))
    steps = []
    for written_out in (None, Knockout(range(0))):
        generate(decoder, PROMPTS, 2, lambda ids: False, written_out, lambda _, rows, __: torch.tensor(rows))
        steps.append(outputs[-1])
    assert (steps[0] - steps[1]).norm() < 0.005 * steps[1].norm()


def test_progress_moves_in_every_pass_and_ends_at_one(decoder):
    shares, after_pass = [], []
    with progress.listening(shares.append), watch(decoder, lambda _: after_pass.append(shares[-1])):
        generate(decoder, PROMPTS, 9, stops)
    assert shares == pytest.approx(sorted(shares))
    assert all(earlier < later for earlier, later in pairwise(after_pass))
    assert shares[-1] == pytest.approx(1)


@pytest.mark.parametrize(
    "edit", [None, Knockout(range(2)), AddVector("mlp", 0, torch.ones(32), "from_read")], ids=type
)
def test_a_step_waits_for_the_device_twice(model, edit):
    rows, seen = [Row(ids, (len(ids) - 1,), (3,)) for ids in PROMPTS], []
    with simulated_devices() as counts:
        decoder = Decoder(copy.deepcopy(model).to("sim:0"))
        with watch(decoder, lambda _: seen.append(counts.syncs)):
            generate(decoder, rows, 5, stops, edit)
    assert [later - earlier for earlier, later in pairwise(seen)] == [2] * 4


@pytest.mark.parametrize(("prefix", "least"), [(0, 1.0), (30, 0.5)])
def test_steps_move_little_more_keys_and_values_than_fused_attention_must(prefix, least):
    assert least < step_costs(32, prefix, 24).traffic <= 1.5
