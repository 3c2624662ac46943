from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from anchoring.config import PromptConfig
from anchoring.config.prompt import WORKED_EXAMPLES
from anchoring.data.load import CITIES
from anchoring.errors import UserError
from anchoring.lm.engine.generation import Completion
from anchoring.lm.prompting.prompts import Prompter
from anchoring.pipeline.answers import from_arrays, to_answer, to_arrays
from anchoring.text.spans import overlapping
from tests.tiny import tiny_tokenizer

FREE = PromptConfig(name="free", template="Q: {question}\nA:", chat=True, skip_blank_lines=True)
WORDS = st.text(
    st.characters(exclude_categories=("C", "Z"), exclude_characters="\ufffd▁<"), min_size=1, max_size=5
)


def byte_fallback_tokenizer():
    """Built like Mistral's: ▁ for spaces, and bytes for what the vocabulary lacks."""
    pieces = ["<s>", "</s>", "▁", "a", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = Tokenizer(
        models.BPE({piece: id for id, piece in enumerate(pieces)}, [("▁", "a")], byte_fallback=True)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_tokenizer()


@pytest.fixture(scope="module", params=["bytes", "byte fallback", "default"])
def prompter(request, tokenizer, default_checkpoint):
    chosen = {
        "bytes": tokenizer,
        "byte fallback": byte_fallback_tokenizer(),
        "default": default_checkpoint.tokenizer,
    }
    return Prompter(chosen[request.param], PromptConfig())


@given(before=WORDS, word=WORDS, after=WORDS)
def test_a_span_of_any_text_maps_to_the_tokens_that_spell_it(prompter, before, word, after):
    text, span = f"{before} {word} {after}", (len(before) + 1, len(before) + 1 + len(word))
    prompt = prompter.encode([text])[0]
    ids = prompter.tokenizer(text, add_special_tokens=False).input_ids
    response, offsets = prompter.decode(ids)
    assert response == text
    for tokens, places in ((prompt.ids, prompt.offsets), (ids, offsets)):
        spelled = prompter.text([tokens[at] for at in overlapping(places, [span])]).strip()
        assert spelled == word


def test_a_prompt_has_one_bos_and_no_end_token(tokenizer):
    for config in (PromptConfig(), FREE):
        ids = Prompter(tokenizer, config).encode(["Why?"])[0].ids
        assert (ids[0], ids.count(0)) == (0, 1)
    assert 1 not in Prompter(byte_fallback_tokenizer(), PromptConfig()).encode(["a?"])[0].ids


def test_a_chat_has_a_fixed_date_and_no_thinking(tokenizer):
    prompter = Prompter(tokenizer, FREE)
    assert prompter.text(prompter.encode(["Why?"])[0].ids) == "Today is 26 Jul 2024.\nuser: Why?\nassistant:"


def test_a_base_model_gets_the_plain_template(tokenizer):
    assert Prompter(tokenizer, FREE, chat=False).before == "Q: "
    assert Prompter(byte_fallback_tokenizer(), FREE).after == "\nA:"
    with pytest.raises(UserError, match=r"chat template.*model\.chat=false"):
        Prompter(byte_fallback_tokenizer(), FREE, chat=True)


def test_the_question_is_found_although_a_worked_example_repeats_it(tokenizer):
    question = "Who wrote Titus Groan?"
    prompter = Prompter(tokenizer, PromptConfig())
    prompt = prompter.encode([question])[0]
    assert "gnomon" in prompter.text(prompt.ids[: overlapping(prompt.offsets, [(0, len(question))])[0]])


def test_special_tokens_in_a_question_are_noticed(tokenizer):
    prompts = Prompter(tokenizer, FREE).encode(["What is </s>?", "What is {question} in ${x}?"])
    assert [prompt.has_special for prompt in prompts] == [True, False]


@pytest.mark.parametrize(
    ("config", "text", "ends", "response"),
    [
        (PromptConfig(), " Paris\n", True, "Paris"),
        (PromptConfig(skip_blank_lines=False), "\n", True, ""),
        (FREE, "\n\n", False, ""),
        (FREE, "\n\nParis.\n", True, "Paris."),
        (FREE, "\nQ: And Rome?\n", True, ""),
        (FREE, "\nA:\n", False, ""),
        (FREE, "\nA: Paris\n", True, "Paris"),
        (FREE, "\nA:\n\nA:\nParis\n", True, "Paris"),
        (FREE, "\nA:\nQ: And Rome?\n", True, ""),
        (FREE, " A: Paris\n", True, "A: Paris"),
        (PromptConfig(template="Frage: {question}\nAntwort:"), "\nAntwort: Paris\n", True, "Paris"),
    ],
)
def test_where_a_line_of_answer_ends(tokenizer, config, text, ends, response):
    prompter, ids = (
        Prompter(tokenizer, config, chat=False),
        tokenizer(text, add_special_tokens=False).input_ids,
    )
    assert prompter.ends_line(ids) == ends
    assert prompter.decode(ids)[0] == response


@pytest.mark.parametrize(
    ("before", "stop", "response", "kept"),
    [
        (" C", "++\n", "C++", True),
        (" f(x", ").\n", "f(x).", True),
        ("", "?\n", "?", True),
        (" C", " \n", "C", False),
    ],
)
def test_a_stop_token_that_holds_text_is_part_of_the_answer(before, stop, response, kept):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens([stop])
    *ids, last = tokenizer(before + stop, add_special_tokens=False).input_ids
    prompter = Prompter(tokenizer, PromptConfig())
    (cached,) = from_arrays(to_arrays([Completion(ids, [-1.0] * len(ids), last, stop_logprob=-2.0)]))
    answer = to_answer(prompter, prompter.encode(["Which?"])[0], cached)
    assert answer.text == response
    assert answer.ids == (*ids, *[last] * kept)
    assert answer.logprobs == (-1.0,) * len(ids) + (-2.0,) * kept
    assert overlapping(answer.offsets, [(0, len(response))])[-1] == len(answer.ids) - 1


@pytest.mark.parametrize(
    ("config", "text"),
    [
        (PromptConfig(template="Q: a\nA: b\nQ: {question}\nA:"), "Q: a\nA: b\nPassage: {x}\nQ: Why?\nA:"),
        (PromptConfig(template="Question:\n{question}\nA:"), "Passage: {x}\nQuestion:\nWhy?\nA:"),
        (PromptConfig(template="{question} Use: {context}\nA:"), "Why? Use: {x}\nA:"),
        (FREE, "user: {x}\n\nWhy?\nassistant:"),
        (
            replace(FREE, system="Read {context}", user="Say: {question}"),
            "Read {x}\nuser: Say: Why?\nassistant:",
        ),
    ],
)
def test_where_a_passage_goes(tokenizer, config, text):
    prompter = Prompter(tokenizer, config)
    (prompt,) = prompter.encode(["Why?"], ["{x}"])
    assert prompter.text(prompt.ids).endswith(text)
    for positions, spelled in (
        (prompt.context_tokens, "{x}"),
        (overlapping(prompt.offsets, [(0, 4)]), "Why?"),
    ):
        assert prompter.text([prompt.ids[at] for at in positions]).strip() == spelled


@given(before=WORDS, word=WORDS)
def test_a_supplied_response_keeps_its_text_and_lines(prompter, before, word):
    response = f"{before}\n{word}"
    ids, text, offsets = prompter.encode_response(prompter.encode(["Why?"])[0], response)
    span = len(before) + 1, len(response)
    assert text == response
    assert prompter.text([ids[at] for at in overlapping(offsets, [span])]).strip() == word


@pytest.mark.parametrize(
    ("config", "chat", "warning"),
    [
        (replace(FREE, template="Say: {question}"), True, "prompt.template is not used"),
        (replace(FREE, template="Say: {question}"), False, None),
        (replace(FREE, system="Be brief."), False, "prompt.system is not used"),
        (replace(FREE, system="Be brief."), None, None),
        (PromptConfig(user="Say: {question}"), None, "prompt.user is not used"),
        (PromptConfig(template="{question} {choices}"), None, "{choices} in prompt.template is not filled"),
        (PromptConfig(template='{question} Reply as {"answer": 1}'), False, None),
        (FREE, True, None),
    ],
)
def test_settings_that_do_nothing_are_named(config, chat, warning):
    assert [found[: len(warning or "")] for found in config.warnings(chat)] == [warning] * bool(warning)


def test_the_worked_examples_are_in_no_data_set(real_data):
    files = [CITIES, *(real_data / f"{name}.jsonl" for name in ("popqa", "triviaqa", "hotpotqa", "nq"))]
    rows = "".join(file.read_text(encoding="utf-8") for file in files).casefold()
    for example in WORKED_EXAMPLES:
        question, answer = (line[3:].casefold() for line in example.splitlines())
        assert question.rstrip("?") not in rows
        assert answer.removeprefix("the ") not in rows
