"""Tiny random models of real architectures, and questions on which they get about half right."""

import json
import random
from itertools import product
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from anchoring.config import ModelConfig, PromptConfig
from anchoring.lm.engine.generation import generate
from anchoring.lm.loading.checkpoint import Checkpoint
from anchoring.lm.loading.hub import resolve_commit
from anchoring.lm.prompting.prompts import Prompter

VOCABULARY = 600
PLACES = [
    "".join(parts).title() for parts in product(*[["ka", "lo", "mi", "ru", "te", "zo", "vin", "dar"]] * 3)
]
PROPERTIES = ["capital", "river", "anthem"]
CHAT_TEMPLATE = (
    "{{ bos_token }}Today is {{ strftime_now('%d %b %Y') }}.\n"
    "{% for m in messages %}{{ m.role }}: {{ m.content | trim }}{{ eos_token }}\n{% endfor %}"
    "assistant:{% if enable_thinking is not false %} think{% endif %}"
)
_DECODER = {
    "num_hidden_layers": 4,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
}
SHAPES = {
    "llama": _DECODER,
    "mistral": _DECODER | {"sliding_window": 7},
    "qwen3": _DECODER,
    "gemma2": _DECODER | {"sliding_window": 7, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 6},
    "gpt2": {"n_layer": 4, "n_embd": 32, "n_head": 4, "scale_attn_by_inverse_layer_idx": True},
}


def tiny_model(kind="llama", seed=0, **overrides):
    """Weights are large enough for attention to matter, which it barely does at the default scale."""
    torch.manual_seed(seed)
    options = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 1, "initializer_range": 0.2}
    config = AutoConfig.for_model(kind, **options | SHAPES.get(kind, {}) | overrides)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def tiny_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    text = [f"What is the {prop} of {place}?" for prop, place in product(PROPERTIES, PLACES)]
    tokenizer.train_from_iterator(text + [PromptConfig().template, "Yes No yes no True False"] * 50, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=CHAT_TEMPLATE
    )


def save_tiny(folder, kind="llama", **overrides):
    tiny_model(kind, **overrides).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return Path(folder)


def write_questions(path, model_folder, n=120, **settings):
    """Under `prompt=short`, every other question has the model's own response as its gold answer."""
    places = random.Random(0).sample(PLACES, n)
    rows = [
        {
            "question": f"What is the {prop} of {place}?",
            "subject": place,
            "property": prop,
            "popularity": i + 1,
        }
        for i, (place, prop) in enumerate(zip(places, PROPERTIES * n, strict=False))
    ]
    model = ModelConfig(id=str(model_folder), **settings)
    checkpoint = Checkpoint(model, resolve_commit(model), torch.device("cpu"), "float32")
    prompter = Prompter(checkpoint.tokenizer, PromptConfig())
    prompts = [prompt.ids for prompt in prompter.encode([row["question"] for row in rows])]
    completions = generate(
        checkpoint.decoder, prompts, 16, lambda ids: ids[-1] == 1 or prompter.ends_line(ids)
    )
    for index, (row, completion) in enumerate(zip(rows, completions, strict=True)):
        response, _ = prompter.read(completion.ids, completion.stop)
        row["answer"] = [response if index % 2 and response else "Nowhere"]
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(path)
