import copy

import pytest
import torch
from transformers import AutoModelForCausalLM

from anchoring.config import PromptConfig
from anchoring.lm.engine.generation import generate, next_logprobs
from anchoring.lm.loading.checkpoint import adopt
from anchoring.lm.prompting.prompts import Prompter
from anchoring.pipeline.answers import complete
from tests.lm.test_decoder import some_rows
from tests.tiny import SHAPES, tiny_model


def greedy(model, prompt, count, ends):
    """transformers' own tokens, up to the first of `ends`, and their log-probabilities."""
    ids = torch.tensor([list(prompt)])
    output = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=count,
        do_sample=False,
        repetition_penalty=1.0,
        eos_token_id=ends,
        pad_token_id=ends[0],
        output_logits=True,
        return_dict_in_generate=True,
    )
    new = [token for token in output.sequences[0, len(prompt) :].tolist() if token not in ends]
    return new, [
        logits[0].log_softmax(-1)[token].item() for token, logits in zip(new, output.logits, strict=False)
    ]


@pytest.mark.parametrize("kind", list(SHAPES))
def test_generation_equals_greedy_generate(kind):
    model, ends = tiny_model(kind), list(range(1, 600, 7))
    model.generation_config.repetition_penalty = 1.8
    prompts = [row.ids for row in some_rows(6)] + [(0, 5), (0, 5, 6)]
    completions = generate(adopt(copy.deepcopy(model), 60), prompts, 10, lambda ids: ids[-1] in ends)
    for prompt, completion in zip(prompts, completions, strict=True):
        ids, logprobs = greedy(model, prompt, 10, ends)
        assert completion.ids == ids
        assert completion.logprobs == pytest.approx(logprobs, abs=1e-3)
        assert (completion.stop is None) == (len(ids) == 10)
    assert len({len(completion.ids) for completion in completions}) > 1


@pytest.mark.parametrize("chat", [False, True])
def test_the_default_model_answers_as_generate_does(default_checkpoint, chat):
    model = AutoModelForCausalLM.from_pretrained(default_checkpoint.folder, dtype="float32")
    prompter = Prompter(default_checkpoint.tokenizer, PromptConfig(chat=chat, max_new_tokens=9))
    prompts = [
        one.ids for one in prompter.encode(["In what country is Paris?", "Who wrote Hamlet, the play?"])
    ]
    ends = [*default_checkpoint.end_tokens, *([] if chat else prompter.tokenizer("\n").input_ids)]
    completions = complete(default_checkpoint, prompter, prompts)
    assert [one.ids for one in completions] == [greedy(model, prompt, 9, ends)[0] for prompt in prompts]
    assert ("Paris" if chat else "France") in prompter.decode(completions[0].ids)[0]


def test_next_logprobs_are_the_models():
    model, prompts = tiny_model(), [row.ids for row in some_rows()]
    expected = torch.stack(
        [model(torch.tensor([ids])).logits[0, -1].log_softmax(-1)[[4, 9]] for ids in prompts]
    )
    torch.testing.assert_close(next_logprobs(adopt(model), prompts, [4, 9]), expected, atol=1e-4, rtol=0)
