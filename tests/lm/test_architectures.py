"""Every causal architecture of transformers equals its own forward pass and `generate`, or is refused."""

import copy
import re
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from torch import Tensor

from anchoring.detection import rauq
from anchoring.errors import UserError
from anchoring.lm.engine import attention, layout
from anchoring.lm.engine.architecture import find_layers, find_site
from anchoring.lm.engine.edits import Edit, HeadGates, Knockout
from anchoring.lm.engine.generation import generate, token_logprobs
from anchoring.lm.engine.layout import Row
from anchoring.lm.engine.verification import verified_decoder
from anchoring.lm.loading.memory import Footprint
from tests.lm.architectures import KINDS, REACH, VOCABULARY, build

SITES = ("residual", "attention", "mlp")
NEW_TOKENS = 3
LENGTH = 2 * REACH + 3
MANUAL = (Path(__file__).parents[2] / "docs" / "models.md").read_text()

pytestmark = pytest.mark.filterwarnings("ignore")  # transformers' own, about the odd sizes


@pytest.fixture(autouse=True)
def both_kinds_of_attention(monkeypatch):
    """Rows that are read count as long, and the shorter prompts of generation go in blocks."""
    monkeypatch.setattr(layout, "LONG_ROW_TOKENS", LENGTH - NEW_TOKENS)


def same(actual, expected):
    spread = (expected - expected.mean(dim=-1, keepdim=True)).norm()
    assert (actual - expected).norm() <= 1e-3 * spread


def unless_refused(words, function, *arguments):
    """The function's result, or None if it raises a `UserError` that has these words."""
    try:
        return function(*arguments)
    except UserError as error:
        if words not in str(error):
            raise
        return None


def sequences(length):
    """Three, of which two begin alike. A packed pass is longer than any of them."""
    ids = torch.randint(3, VOCABULARY, (3, length), generator=torch.Generator().manual_seed(1))
    ids[1, :2] = ids[0, :2]
    return ids


@dataclass
class Own:
    """What the model itself gives, with eager attention."""

    logprobs: Tensor
    sites: dict[str, list[Tensor]]
    """Each layer's output at the last token, at the sites that are not refused."""
    generated: Any


def run_own(model, ids):
    sites = defaultdict(list)

    def record(site, module, inputs, output):
        output = output[0] if isinstance(output, tuple) else output
        sites[site].append(output.reshape(*ids.shape, -1)[:, -1].clone())

    model.set_attn_implementation("eager")
    with ExitStack() as hooks:
        for site, layer in product(SITES, find_layers(model)):
            with suppress(UserError):
                hooks.enter_context(
                    find_site(model, layer, site).register_forward_hook(partial(record, site))
                )
        logits = model(ids, use_cache=False).logits
    generated = model.generate(
        ids[:, :-NEW_TOKENS],
        attention_mask=torch.ones_like(ids[:, :-NEW_TOKENS]),
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    model.set_attn_implementation(attention.NAME)
    return Own(logits.log_softmax(dim=-1)[:, :-1].gather(-1, ids[:, 1:, None])[..., 0], sites, generated)


class Silence(Edit):
    """Zeroes the attention and mlp sites, after which a layer should add nothing."""

    def write(self, layer, site, values, tokens):
        return values if site == "residual" else torch.zeros_like(values)


def check_generation(decoder, prompts, own):
    completions = generate(decoder, prompts.tolist(), NEW_TOKENS, lambda ids: False)
    assert [one.ids for one in completions] == own.sequences[:, -NEW_TOKENS:].tolist()
    best = torch.stack(own.logits, dim=1).log_softmax(dim=-1).amax(dim=-1)
    torch.testing.assert_close(torch.tensor([one.logprobs for one in completions]), best, atol=1e-3, rtol=0)


def check_sites(decoder, rows, own):
    """Returns the sites that are refused."""
    readable, refused = tuple(site for site in SITES if len(own[site]) == len(decoder.layers)), []
    expected = [torch.stack(own[site], dim=1) for site in readable]
    found = decoder.read(rows, readable)[0].split([one.shape[-1] for one in expected], dim=-1)
    for pair in zip(found, expected, strict=True):
        same(*pair)
    for site in SITES:
        if site not in readable:
            with pytest.raises(UserError, match=r"probe\.site=residual"):
                decoder.read(rows, site)
            refused.append(f"probe.site={site}")
    # Gemma 4's small models also add an embedding of the token in each layer.
    if not refused and not getattr(decoder.model.config.get_text_config(), "hidden_size_per_layer_input", 0):
        assert torch.corrcoef(decoder.read(rows[:1], "residual", Silence())[0, 0]).min() > 0.999
    return refused


def check_windows(decoder, rows):
    """Returns the setting if it is refused."""
    last = len(decoder.layers) - 1
    windows = unless_refused(
        "layers.start", decoder.read, rows, "residual", Knockout(range(last + 1), window=1)
    )
    if windows is None:
        return ["layers=window"]
    same(windows[-1, :, last], decoder.read(rows, "residual", Knockout(range(last, last + 1)))[0, :, last])
    return []


def outcome(model):
    """Assert that the engine equals `model`, and say what it refuses of it, as the manual's table does."""
    decoder = unless_refused(type(model).__name__, verified_decoder, model)
    if decoder is None:
        return "Refused"
    length, refused = min(LENGTH, decoder.context or LENGTH), []
    if length < LENGTH:
        with pytest.raises(UserError, match=f"context of {length}"):
            decoder.read([Row(tuple(range(length + 1)), (length,))], "residual")
        refused.append("long sequences")
    ids = sequences(length)
    rows = [Row(tuple(row), (length - 1,), (1, length - 3, length - 2)) for row in ids.tolist()]
    own = run_own(model, ids)
    same(torch.cat(token_logprobs(decoder, ids[:, :1].tolist(), ids[:, 1:].tolist())), own.logprobs)
    check_generation(decoder, ids[:, :-NEW_TOKENS], own.generated)
    refused += check_sites(decoder, rows, own.sites) + check_windows(decoder, rows[:1])
    assert Footprint.of(model.config.to_dict(), "float32").depth == len(decoder.layers)  # every job plans
    return f"Equal, but for {', '.join(refused)}" if refused else "Equal"


@pytest.mark.parametrize("kind", KINDS)
def test_an_architecture_equals_its_own_forward_pass_or_is_refused_by_name(kind):
    try:
        model = build(kind)
    except Exception:
        found = "Not built small"
    else:
        found = outcome(model)
    if f"transformers {transformers.__version__} " in MANUAL:
        (listed,) = re.findall(rf"(?m)^\| ([^|]+) \|(?:.*,)? {re.escape(kind)}(?:,.*| \|)$", MANUAL)
        assert found == listed.replace("`", "")


LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}


@pytest.mark.parametrize(
    ("kind", "trait", "expected"),
    [
        ("gemma4_text", {"enable_moe_block": True, "attention_k_eq_v": True}, "probe.site=mlp"),
        ("gemma4_text", {"num_kv_shared_layers": 2}, "layers=window"),
        ("phi3", {"rope_parameters": LONGROPE}, "long sequences"),
        ("llama4_text", {"attention_chunk_size": 64}, "long sequences"),
    ],
)
def test_a_trait_that_the_default_config_lacks(kind, trait, expected):
    assert outcome(build(kind, **trait)) == f"Equal, but for {expected}"


def test_layers_with_unlike_numbers_of_heads_run_and_refuse_edits_by_head():
    model = build("laguna", num_attention_heads_per_layer=[4, 6, 4, 6])
    assert outcome(model) == "Equal"
    rows, recorder = [Row((3, 4), (1,), queries=(1,))], rauq._Recorder()
    verified_decoder(model).read(rows, "residual", recorder)
    assert (recorder.at_queries(rows, 4)[0] > 0).sum(dim=1).tolist() == [4, 6, 4, 6]
    for edit in (Knockout(range(4), heads=[(0, 0)]), HeadGates(torch.ones(1, 4, 4))):
        with pytest.raises(UserError, match=r"numbers of heads.*whole layers"):
            verified_decoder(model).read([Row((3, 4), (1,))], "residual", edit)


@pytest.mark.parametrize(
    ("kind", "cause"), [("gemma3n_text", "residual streams"), ("doge", "attention_mask")]
)
def test_a_refusal_names_its_cause(kind, cause):
    with pytest.raises(UserError, match=cause):
        verified_decoder(build(kind))


def test_a_sound_model_with_large_scores_is_accepted_in_bfloat16():
    """As in Pythia, all of a query's scores share a large part, which eager attention rounds badly."""
    model = build("gpt_neox")
    for layer in find_layers(model):
        by_head = layer.attention.query_key_value.bias.view(4, 3, 8)
        by_head[:, :2, -1] = 64  # in the queries and keys, outside the rotated part
    model, ids = model.bfloat16(), sequences(10)
    exact = copy.deepcopy(model).float()(ids).logits
    assert (model(ids).logits - exact).norm() > 0.2 * exact.norm()
    verified_decoder(model)


def test_a_model_that_packing_gets_wrong_is_refused_in_bfloat16():
    with pytest.raises(UserError, match="own forward pass"):
        verified_decoder(build("roberta").bfloat16())
