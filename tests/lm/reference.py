"""The method, done literally: one example and one layer at a time, on the model's own eager attention.

It shares no code with the package. The softmax that the model calls is intercepted, and edited edge by edge.
"""

import torch
from torch.overrides import TorchFunctionMode


class EditedSoftmax(TorchFunctionMode):
    """`before` and `after` take the layer and its heads × queries × keys tensor, and change it in place."""

    def __init__(self, before=None, after=None):
        super().__init__()
        self.layer, self.before, self.after = -1, before, after

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is not torch.nn.functional.softmax or args[0].ndim != 4:  # a router's is left alone
            return func(*args, **kwargs or {})
        self.layer += 1
        scores = args[0].clone()
        if self.before:
            self.before(self.layer, scores[0])
        weights = scores.softmax(dim=-1)
        if self.after:
            self.after(self.layer, weights[0])
        return weights


def site_module(model, layer, site):
    gpt2 = model.config.model_type == "gpt2"
    block = (model.transformer.h if gpt2 else model.model.layers)[layer]
    projection = block.attn.c_proj if gpt2 else block.self_attn.o_proj
    return {"mlp": block.mlp, "attention": projection, "residual": block}[site]


@torch.no_grad()
def site_output(model, ids, position, layer, site, before=None, after=None):
    module = site_module(model, layer, site)
    seen = []
    with (
        module.register_forward_hook(lambda _, __, out: seen.append(out)),
        EditedSoftmax(before, after) as mode,
    ):
        model.base_model(torch.tensor([list(ids)]), use_cache=False)
    assert mode.layer == model.config.num_hidden_layers - 1
    return seen[0][0, position]


def knockout(model, ids, position, keys, layer, site="mlp", mode="zero", layers=None):
    """The site at `layer`, with attention from every later position to `keys` cut in `layers` up to it."""

    def cut(current, values):
        if current <= layer and (layers is None or current in layers):
            for key in keys:
                for query in range(key + 1, len(ids)):
                    values[:, query, key] = 0.0 if mode == "zero" else -torch.inf

    return site_output(model, ids, position, layer, site, **{"after" if mode == "zero" else "before": cut})


def cutting(keys, mode="zero", heads=None, queries=None):
    """Options for `EditedSoftmax` that cut attention to `keys`, in all heads or in (layer, head) pairs."""

    def cut(layer, values):
        for head in range(len(values)):
            if heads is None or (layer, head) in heads:
                for key in keys:
                    for query in range(key + 1, values.shape[1]):
                        if queries is None or query in queries:
                            values[head, query, key] = 0.0 if mode == "zero" else -torch.inf

    return {"after" if mode == "zero" else "before": cut}


def adding(model, site, layer, vector, positions):
    """A context in which the model adds `vector` to a site's output at those of `positions` that exist."""

    def add(module, inputs, output):
        output = output.clone()
        for position in range(output.shape[1]):
            if position in positions:
                output[0, position] += vector
        return output

    return site_module(model, layer, site).register_forward_hook(add)


def removing(model, site, layer, vector, positions):
    """A context in which a site's output loses its part along `vector`, at these `positions`."""

    def remove(module, inputs, output):
        output = output.clone()
        for position in range(output.shape[1]):
            if position in positions:
                output[0, position] -= (output[0, position] @ vector) / (vector @ vector) * vector
        return output

    return site_module(model, layer, site).register_forward_hook(remove)


@torch.no_grad()
def logprobs(model, ids, **softmax):
    """Positions × vocabulary: the log-probabilities of the next token."""
    with EditedSoftmax(**softmax):
        return model(torch.tensor([list(ids)]), use_cache=False).logits[0].log_softmax(dim=-1)


def greedy(model, prompt, count, ends=(), **softmax):
    """Up to `count` new tokens and their log-probabilities, running the whole sequence again for each."""
    new, chances = [], []
    while len(new) < count:
        last = logprobs(model, [*prompt, *new], **softmax)[-1]
        if int(last.argmax()) in ends:
            break
        new.append(int(last.argmax()))
        chances.append(float(last.max()))
    return new, chances
