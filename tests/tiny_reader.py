"""A tiny extractive reader whose weights are set so that it marks one word wherever that stands."""

import string
from pathlib import Path

import torch
from transformers import BertConfig, BertForQuestionAnswering, BertModel, BertTokenizer


def save_tiny_reader(folder, word="norland", *, head=True):
    """With `word` absent, every span scores alike. It has room for 64 tokens, one for each other letter."""
    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", word, *letters, *(f"##{one}" for one in letters)]
    config = BertConfig(
        vocab_size=len(tokens),
        hidden_size=4,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=4,
        max_position_embeddings=64,
    )
    model = BertForQuestionAnswering(config) if head else BertModel(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("LayerNorm.weight" in name)
        model.get_input_embeddings().weight[tokens.index(word), 0] = 1
        if head:
            model.qa_outputs.weight[:, 0] = 1
    model.save_pretrained(folder)
    BertTokenizer(vocab={token: id for id, token in enumerate(tokens)}).save_pretrained(folder)
    return Path(folder)
