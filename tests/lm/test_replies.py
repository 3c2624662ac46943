"""Models that reason, end their turns or keep their templates in unusual ways. Each recites one reply."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from tokenizers import processors
from transformers import AutoTokenizer

from anchoring.config import Config, ModelConfig, PromptConfig
from anchoring.data.questions import Question
from anchoring.errors import UserError
from anchoring.lm.loading.checkpoint import Checkpoint
from anchoring.lm.prompting.prompts import Prompter
from anchoring.lm.prompting.reasoning import Reasoning
from anchoring.pipeline.answers import answer, prompter_for
from anchoring.pipeline.prepare import find_spans
from anchoring.pipeline.workspace import Workspace
from tests.lm.test_prompts import byte_fallback_tokenizer
from tests.tiny import tiny_model, tiny_tokenizer

QUESTION = Question("1", "Where is Balby?")
CHAT = PromptConfig(template="Q: {question}\nA:", chat=True, max_new_tokens=80)
PLAIN = replace(CHAT, chat=False)
POSITIONS = 160


def template(opening="", end="<|end|>\n"):
    turns = "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}" + end + "{% endfor %}"
    return turns + "{% if add_generation_prompt %}<|turn|>assistant\n" + opening + "{% endif %}"


def chat_tokenizer(chat_template, added=(), special=()):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(list(added))
    tokenizer.add_tokens(["<|turn|>", "<|end|>", *special], special_tokens=True)
    tokenizer.chat_template = chat_template
    return tokenizer


def reciting(folder, tokenizer, config, reply):
    """A workspace on a GPT-2 whose output depends on the position alone: after the prompt, it is `reply`."""
    start = len(Prompter(tokenizer, config).encode([QUESTION.text])[0].ids) - 1
    shape = {"n_layer": 1, "n_embd": POSITIONS, "n_positions": POSITIONS, "vocab_size": len(tokenizer)}
    model = tiny_model("gpt2", tie_word_embeddings=False, initializer_range=1e-3, **shape)
    with torch.no_grad():
        model.transformer.wpe.weight.copy_(torch.eye(POSITIONS))
        for position, id in enumerate(tokenizer(reply, add_special_tokens=False).input_ids, start):
            model.lm_head.weight[id, position] = 1
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    checkpoint = Checkpoint(ModelConfig(id=str(folder)), "", torch.device("cpu"), "float32")
    checkpoint.folder = Path(folder)
    return Workspace(Config(prompt=config, cache_dir=str(folder / "cache")), checkpoint)


def example_of(workspace, question=QUESTION, config=None):
    prompter = prompter_for(workspace.checkpoint, config or workspace.config.prompt)
    (example,), _ = find_spans(workspace, [question], answer(workspace, [question], prompter), None)
    return example


def spelled(tokenizer, example, positions):
    return tokenizer.decode([example.input_ids[at] for at in positions]).strip()


@pytest.mark.parametrize(
    ("opener", "closer", "kind", "opened_by"),
    [
        ("<think>", "</think>", "added", "template"),
        ("<think>", "</think>", "added", "base model"),
        ("[THINK]", "[/THINK]", "special", "model"),
        ("<|begin_of_thought|>", "<|end_of_thought|>", "special", "template"),
        ("<reasoning>", "</reasoning>", "text", "template"),
        ("◁think▷", "◁/think▷", "text", "model"),
        ("<|ponder|>", "<|/ponder|>", "special", "template"),
    ],
)
def test_the_answer_is_read_after_the_reasoning(tmp_path, opener, closer, kind, opened_by):
    tags = {} if kind == "text" else {kind: [opener, closer]}
    opening = f"{opener}\n"
    tokenizer = chat_tokenizer(template(opening * (opened_by == "template")), **tags)
    config = PLAIN if opened_by == "base model" else CHAT
    reply = opening * (opened_by != "template") + f"Sudland?\nNo.\n{closer}\n\nNorland.<|end|>"
    workspace = reciting(tmp_path, tokenizer, config, reply)

    example = example_of(workspace)
    assert (example.response, example.dropped, example.truncated) == ("Norland.", None, False)
    assert spelled(tokenizer, example, example.answer_tokens) == "Norland"
    assert "Sudland?\nNo." in tokenizer.decode(example.row().ids)

    unclosed = example_of(workspace, config=replace(config, max_new_tokens=13 if kind == "text" else 6))
    assert (unclosed.response, unclosed.dropped, unclosed.truncated) == ("", "unfinished reasoning", True)

    given = example_of(workspace, replace(QUESTION, response="Westland"))
    assert spelled(tokenizer, given, given.answer_tokens) == "Westland"
    assert (closer in tokenizer.decode(given.input_ids)) == (opened_by == "template")


@pytest.mark.parametrize(
    ("reply", "rest"),
    [
        ("<think>a <reflection>b</reflection> c</think>Norland", "Norland"),
        ("<think>a <reflection>b</reflection> c", None),
        ("<think>a</think>\n<reflection>b</reflection>Norland", "Norland"),
        ("Sudland? No.</think>Norland", "Norland"),
        ("Norland [https://example.org/think]", "Norland [https://example.org/think]"),
        ("<b>Norland</b> uses <think> tags", "<b>Norland</b> uses <think> tags"),
    ],
)
def test_where_reasoning_ends(reply, rest):
    start = Reasoning().answer_start(reply)
    assert (None if start is None else reply[start:]) == rest


def test_a_tag_around_the_whole_reply_is_no_reasoning(tmp_path):
    tokenizer = chat_tokenizer(template("<bot>", end="</bot>\n"), added=["<bot>", "</bot>"])
    assert example_of(reciting(tmp_path, tokenizer, CHAT, "Norland</bot>\nSudland")).response == "Norland"


def test_a_verdict_is_asked_after_the_reasoning_is_closed():
    prompter = Prompter(chat_tokenizer(template("<think>\n")), CHAT).without_reasoning()
    assert prompter.encode(["True?"])[0].text.endswith("<think>\n</think>\n\n")


@pytest.mark.parametrize(
    ("chat_template", "config", "end"),
    [
        (template(), CHAT, "<|end|>\n<|turn|>user\n"),
        (template(), CHAT, "<|turn|>user\n"),
        (template(), PLAIN, "<|end|>"),
        (template(end="<EOT>\n"), CHAT, "<EOT>\n"),
        (template(end="<|stop|>\n"), CHAT, "<|stop|>\n"),
        (
            "{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}assistant:",
            CHAT,
            "\n\nuser: ",
        ),
    ],
)
def test_a_response_stops_where_the_turn_ends(tmp_path, chat_template, config, end):
    tokenizer = chat_tokenizer(chat_template, added=["<EOT>"])
    example = example_of(reciting(tmp_path, tokenizer, config, f" Norland{end}Or Sudland?</s>"))
    assert example.response == "Norland"
    assert tokenizer.decode(example.input_ids[example.prompt_length :]) == " Norland"


def test_the_cache_knows_where_a_response_stops(tmp_path):
    workspace = reciting(tmp_path, chat_tokenizer(template()), PLAIN, " Norland<|end|> or Sudland\n")
    assert example_of(workspace).response == "Norland"
    workspace.checkpoint.tokenizer.chat_template = None  # nothing then says that <|end|> ends a turn
    assert example_of(workspace).response == "Norland or Sudland"


def test_a_leading_newline_is_skipped(tmp_path):
    workspace = reciting(tmp_path, tiny_tokenizer(), PromptConfig(), "\nNorland\nQ: And")
    assert example_of(workspace).response == "Norland"


@pytest.mark.parametrize("make", [tiny_tokenizer, byte_fallback_tokenizer])
def test_whole_characters_survive_a_cut(make):
    prompter = Prompter(make(), PromptConfig())
    ids = prompter.tokenizer("북나라😀", add_special_tokens=False).input_ids
    responses = [prompter.read(ids[:-cut], None)[0] for cut in range(1, 8)]
    assert responses == ["북나라"] * 4 + ["북나"] * 3


def test_a_template_in_chat_template_json_is_used(tmp_path):
    chat_tokenizer(None).save_pretrained(tmp_path)
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": template()}))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert Prompter(tokenizer, CHAT).before == "<|turn|>user\n"
    assert not tokenizer.chat_template  # it may be borrowed


def test_a_model_that_expects_bos_gets_it(tmp_path, default_checkpoint):
    def count(tokenizer, config=PLAIN):
        prompt = Prompter(tokenizer, config).encode(["Why?"])[0]
        assert len(prompt.ids) == len(prompt.offsets)
        return prompt.ids.count(tokenizer.bos_token_id)

    assert count(tiny_tokenizer(), replace(PLAIN, template="<s>{question}")) == 1
    assert count(default_checkpoint.tokenizer) == 0  # its BOS opens each turn of a chat
    forgetful = tiny_tokenizer()
    forgetful.backend_tokenizer.post_processor = processors.ByteLevel()
    assert forgetful.bos_token_id not in forgetful("Why?").input_ids
    assert count(forgetful) == count(forgetful, CHAT) == 1
    forgetful.chat_template = None
    assert count(forgetful) == 1
    assert count(forgetful, replace(PLAIN, add_bos=False)) == 0

    (tmp_path / "tokenizer_config.json").write_text('{"add_bos_token": false}')
    forgetful.name_or_path = str(tmp_path)
    assert (count(forgetful), count(forgetful, replace(PLAIN, add_bos=True))) == (0, 1)


@pytest.mark.parametrize("refusal", ["{{ raise_exception('No system role') }}", ""])
def test_a_system_message_that_the_template_will_not_take_is_refused(refusal):
    turn = "{% if m.role == 'system' %}" + refusal + "{% else %}{{ m.content }}{% endif %}"
    tokenizer = chat_tokenizer("{% for m in messages %}" + turn + "{% endfor %}")
    with pytest.raises(UserError, match=r"prompt\.system.*prompt\.user"):
        Prompter(tokenizer, replace(CHAT, system="Be brief."))
