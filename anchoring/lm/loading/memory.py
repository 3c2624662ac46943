"""How a model's weights are stored, and how much memory and disk they need. Imports no torch.

A shape is a model's `config.json`, or a preset's `shape`. `auto` counts as two bytes a number, as on a GPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from math import ceil
from typing import Any

from anchoring.config import ModelConfig, PromptConfig
from anchoring.errors import UserError
from anchoring.lm.engine.batch_sizes import BLOCK_PAIRS, GRADIENT_COST, LONG_ROW_TOKENS, default_batch_tokens

GIB = 2**30
BLOCK = 128
"""How many weights share a scale under `model.quantization=8bit`."""

_BYTES_PER_TOKEN = 4
"""Of English text. Plans are made before anything is tokenised."""
_FEWEST_BYTES_PER_TOKEN = 3
_AFTER_QUESTION = 8
"""The tokens of a template that follow the question, and so are shared with no other."""
_SLACK = 3 * GIB // 2
"""For the allocator's gaps, the libraries' workspaces and the probes' solver."""
_ROWS = 256
"""The answers that are generated at once where there is room: a default shard."""
_GENERATED_TOKENS = 128 * _ROWS
"""Longer rows are generated fewer at a time, unless there is memory to spare."""
_EXTRAS = {"peft": "adapters", "bitsandbytes": "quantization"}


@dataclass(frozen=True)
class Format:
    """Quantised weights, as the `quantization_config` of a config.json describes them."""

    settings: dict[str, Any]

    @property
    def bitsandbytes(self) -> str | None:
        """`8bit` or `4bit`; None for another library's format."""
        return next((bits for bits in ("4bit", "8bit") if self.settings.get(f"load_in_{bits}")), None)

    @property
    def method(self) -> str:
        named = self.settings.get("quant_method") or "an unnamed method"
        return f"bitsandbytes {self.bitsandbytes}" if self.bitsandbytes else getattr(named, "value", named)

    def weight_bytes(self, width: int) -> float | None:
        """For one weight of a matrix with `width` inputs, with its share of the scales; None if unknown."""
        if self.bitsandbytes == "8bit":
            return 1 + 4 / self.settings.get("block", width)
        if self.bitsandbytes == "4bit":  # a scale for each 64 weights, which may be quantised in turn
            return 0.5 + (1 + 4 / 256 if self.settings.get("bnb_4bit_use_double_quant") else 4) / 64
        bits = self.settings.get("bits")  # GPTQ and AWQ, whose groups of 32 or more have a scale and a zero
        return bits / 8 + 3 / 32 if isinstance(bits, int) else None


_FORMATS = {
    "8bit": Format({"load_in_8bit": True, "block": BLOCK}),
    "8bit_rows": Format({"load_in_8bit": True}),
    "4bit": Format({"load_in_4bit": True, "bnb_4bit_use_double_quant": True}),
}


def saved_format(shape: dict[str, Any]) -> Format | None:
    """The format of a checkpoint that is already quantised."""
    settings = shape.get("quantization_config") or (shape.get("text_config") or {}).get("quantization_config")
    return Format(settings) if isinstance(settings, dict) else None


def format_in_memory(shape: dict[str, Any], quantization: str | None) -> Format | None:
    """The format of the weights once they are loaded under `model.quantization`."""
    return saved_format(shape) or (_FORMATS[quantization] if quantization else None)


def require_loadable(model: ModelConfig, shape: dict[str, Any], *, adapter: bool) -> None:
    """Refuse a quantisation that conflicts with the checkpoint's, or a model whose library is missing."""
    saved = saved_format(shape)
    if saved and model.quantization and _FORMATS[model.quantization].bitsandbytes != saved.bitsandbytes:
        raise UserError(
            f"{model.id} is already quantised ({saved.method}), so model.quantization={model.quantization} "
            "cannot apply: leave that out, or use the original checkpoint."
        )
    if model.quantization or (saved and saved.bitsandbytes):
        _require("bitsandbytes", f"{model.name} has quantised weights")
    if adapter:
        _require("peft", f"{model.name} has an adapter")


def _require(library: str, why: str) -> None:
    if find_spec(library) is None:
        raise UserError(
            f"{why}, and {library} is not installed: run `pip install {library}`, or install anchoring with "
            f"its `{_EXTRAS[library]}` extra."
        )


@dataclass(frozen=True)
class Lengths:
    """The tokens of a job's questions, with their passages. The defaults stand for rows not yet read."""

    mean: int = 16
    longest: int = 128
    response: int | None = None
    """The mean of the responses, if the user has supplied all of them."""

    @classmethod
    def of(cls, questions: Sequence[Any]) -> "Lengths":
        """Estimated from the bytes of each question's `text`, `context` and `response`."""
        if not questions:
            return cls()
        asked = [len(f"{one.context or ''}{one.text}".encode()) for one in questions]
        given = [len((one.response or "").encode()) for one in questions]
        per_token = _BYTES_PER_TOKEN * len(questions)
        supplied = all(one.response is not None for one in questions)
        longest = max(map(sum, zip(asked, given, strict=True))) // _FEWEST_BYTES_PER_TOKEN
        return cls(
            mean=ceil(sum(asked) / per_token),
            longest=max(longest, cls.longest),
            response=ceil(sum(given) / per_token) if supplied else None,
        )

    def within(self, shape: dict[str, Any]) -> "Lengths":
        """Cut off at a model's context, since longer rows are dropped."""
        shape = shape.get("text_config") or shape
        context = shape.get("max_position_embeddings") or shape.get("n_positions") or self.longest
        return replace(self, mean=min(self.mean, context), longest=min(self.longest, context))


@dataclass(frozen=True)
class Workload:
    """What a GPU must have room for, besides weights."""

    batch_tokens: int
    gradients: bool
    rows: int
    """Answers generated at once."""
    row_tokens: int
    """A typical question and the longest answer. The template is stored once for all rows."""
    longest: int
    """The template, the longest question and the longest answer: what no batch can be smaller than."""

    @classmethod
    def of(
        cls,
        prompt: PromptConfig,
        batch_tokens: int | None,
        *,
        gradients: bool,
        lengths: Lengths | None = None,
    ) -> "Workload":
        lengths = lengths or Lengths()
        template = len(prompt.template.encode()) // _FEWEST_BYTES_PER_TOKEN
        row_tokens = lengths.mean + _AFTER_QUESTION + prompt.max_new_tokens
        return cls(
            batch_tokens or default_batch_tokens(gpu=True),
            gradients,
            max(min(_ROWS, _GENERATED_TOKENS // row_tokens), 1),
            row_tokens,
            template + lengths.longest + prompt.max_new_tokens,
        )

    @property
    def generation_tokens(self) -> int:
        """The keys and values held while generating, with a quarter more to pad rows of unlike length."""
        return max(self.rows * self.row_tokens * 5 // 4, self.longest)


@dataclass(frozen=True)
class Footprint:
    """A model's sizes. Weights are counted, so that their bytes follow from how they are stored."""

    depth: int
    layer_weights: int
    """In one layer; in the largest, if they differ."""
    input_weights: int
    """The embeddings, and all else outside the layers but an output matrix of its own."""
    output_weights: int
    """0 if the output matrix is the embeddings."""
    number_bytes: int
    """Of an activation, and of a weight outside the layers."""
    layer_weight_bytes: float
    """Of a weight in a layer. Less than `number_bytes` for quantised weights."""
    width: int
    heads: int
    query_width: int
    key_width: int
    inner_width: int
    vocabulary: int
    quantized_bytes: float | None = None
    """Of a weight in a quantised matrix; None if there are none."""

    @classmethod
    def of(cls, shape: dict[str, Any], dtype: str, quantization: str | None = None) -> "Footprint":
        """Counts the matrices and norms of a Llama-style decoder; an estimate for other architectures.

        `quantization` is `model.quantization`. A checkpoint that is already quantised says so in its shape.
        """
        stored, shape = format_in_memory(shape, quantization), shape.get("text_config") or shape
        depth, width = depth_and_width(shape)
        heads = shape.get("num_attention_heads") or shape.get("n_head") or shape.get("n_heads") or 1
        size = shape.get("head_dim") or width // heads
        queries, keys = heads * size, (shape.get("num_key_value_heads") or heads) * size
        inner = shape.get("intermediate_size") or 8 * width // 3  # two matrices 4 × as wide, counted as three
        experts = shape.get("num_local_experts") or shape.get("num_experts") or 1
        mlp = 3 * experts * (shape.get("moe_intermediate_size") or inner)
        embeddings = shape["vocab_size"] * width
        plain = cls(
            depth=depth,
            layer_weights=width * (2 * queries + 2 * keys + mlp + 4),  # 4 for norms
            input_weights=embeddings + 2 * width,
            output_weights=0 if shape.get("tie_word_embeddings", True) else embeddings,
            number_bytes=_size(dtype),
            layer_weight_bytes=_size(dtype),
            width=width,
            heads=heads,
            query_width=queries,
            key_width=keys,
            inner_width=inner,
            vocabulary=shape["vocab_size"],
            quantized_bytes=stored.weight_bytes(width) if stored else None,
        )
        # bitsandbytes leaves experts as they are, since transformers holds them in no linear layer.
        return plain.with_matrices(width * (2 * queries + 2 * keys + (mlp if experts == 1 else 0)))

    def with_matrices(self, weights: int) -> "Footprint":
        """This footprint, given that quantisation reaches so many of a layer's weights."""
        if self.quantized_bytes is None:
            return self
        size = weights * self.quantized_bytes + (self.layer_weights - weights) * self.number_bytes
        return replace(self, layer_weight_bytes=size / self.layer_weights)

    @property
    def total_bytes(self) -> int:
        return self.weight_bytes(self.depth, first=True, last=True)

    def weight_bytes(self, layers: int, *, first: bool, last: bool) -> int:
        """The weights on a GPU with this many layers. The first also holds the input, the last the output."""
        outside = first * self.input_weights + last * self.output_weights
        return int(layers * self.layer_weights * self.layer_weight_bytes) + outside * self.number_bytes

    def working_bytes(self, layers: int, work: Workload) -> int:
        """The room to keep free on a GPU with this many layers."""
        generating = self.generating_bytes(layers, work, work.generation_tokens)
        gradient_tokens = max(work.batch_tokens // GRADIENT_COST, work.longest) if work.gradients else 0
        return max(generating, self._fixed_bytes + gradient_tokens * layers * self._token_bytes)

    def generating_bytes(self, layers: int, work: Workload, tokens: int) -> int:
        """The room for a pass, the keys and values of `tokens` tokens, and the logits of their rows."""
        stored = layers * self.number_bytes
        gathered = self.number_bytes + 4  # one layer's, copied and then in float32
        logits = tokens // work.row_tokens * self.vocabulary * (self.number_bytes + 8)
        cached = tokens * 2 * self.key_width * (stored + gathered)
        return self._fixed_bytes + self._pass_bytes(work) + cached + logits

    def _pass_bytes(self, work: Workload) -> int:
        """One pass without gradients. It grows in step with the longest row, and never with its square."""
        # A row longer than a batch starts one, and other rows on the same passage join it.
        tokens = work.longest + work.batch_tokens + min(work.batch_tokens, work.longest)
        fused = 3 * self.query_width * self.number_bytes
        # Where an edit acts, attention is written out in blocks: three float32 tensors for each head.
        pairs = max(min(BLOCK_PAIRS, work.longest**2), LONG_ROW_TOKENS * work.longest)
        masks = 5 * work.batch_tokens * work.longest
        return tokens * (self._token_bytes + fused) + pairs * self.heads * 12 + masks

    @property
    def _fixed_bytes(self) -> int:
        """The slack, and for quantised weights the largest matrix, unpacked."""
        largest = self.width * max(self.inner_width, self.query_width)
        return _SLACK + (largest * self.number_bytes if self.quantized_bytes else 0)

    @property
    def _token_bytes(self) -> int:
        """One token's activations inside one layer. Attention is in float32."""
        mlp = self.number_bytes * (3 * self.inner_width + 4 * self.width)
        return mlp + 4 * 4 * (self.query_width + self.width)


def depth_and_width(shape: dict[str, Any]) -> tuple[int, int]:
    shape = shape.get("text_config") or shape
    depth = shape.get("num_hidden_layers") or shape.get("n_layers") or shape["n_layer"]
    return depth, shape.get("hidden_size") or shape.get("d_model") or shape["n_embd"]


def weight_bytes(shape: dict[str, Any], dtype: str, quantization: str | None = None) -> int:
    return Footprint.of(shape, dtype, quantization).total_bytes


def cache_bytes(shape: dict[str, Any], dtype: str, examples: int, *, studies: bool) -> int:
    """The disk space of the cached activations.

    Further studies also cache the activations under the cut, and below float32 an uncut copy to compare with.
    """
    depth, width = depth_and_width(shape)
    copies = 1 if not studies else 2 if dtype == "float32" else 3
    return examples * depth * width * _size(dtype) * copies


def _size(dtype: str) -> int:
    return 4 if dtype == "float32" else 2
