"""A tiny reader and a tiny entailment model, whose weights are set so that they respond to one word."""

import string
from pathlib import Path

import torch
from transformers import (
    BertConfig,
    BertForQuestionAnswering,
    BertForSequenceClassification,
    BertModel,
    BertTokenizer,
)


def save_tiny_reader(folder, word="norland", *, head=True):
    """It marks `word` wherever that stands. With `word` absent, every span scores alike."""
    model = _tiny_bert(BertForQuestionAnswering if head else BertModel, folder, word)
    if head:
        model.qa_outputs.weight.data[:, 0] = 1
    model.save_pretrained(folder)
    return Path(folder)


def save_tiny_nli(folder, word="norland", labels=("neutral", "ENTAILMENT", "contradiction")):
    """It gives its second label to any pair that contains `word`, and no label to another."""
    model = _tiny_bert(BertForSequenceClassification, folder, word, id2label=dict(enumerate(labels)))
    attention = model.bert.encoder.layer[0].attention
    for layer in (attention.self.value, attention.output.dense, model.bert.pooler.dense):
        torch.nn.init.eye_(layer.weight)
    model.classifier.weight.data[1, 0] = 10
    model.save_pretrained(folder)
    return Path(folder)


def _tiny_bert(kind, folder, word, **settings):
    """A model of zeros, but for `word`. It has room for 64 tokens, one for each other letter."""
    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", word, *letters, *(f"##{one}" for one in letters)]
    config = BertConfig(
        vocab_size=len(tokens),
        hidden_size=4,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=4,
        max_position_embeddings=64,
        **settings,
    )
    model = kind(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("LayerNorm.weight" in name)
        model.get_input_embeddings().weight[tokens.index(word), 0] = 1
    BertTokenizer(vocab={token: id for id, token in enumerate(tokens)}).save_pretrained(folder)
    return model
