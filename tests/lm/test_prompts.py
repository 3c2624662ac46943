import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from anchoring.config import PromptConfig
from anchoring.errors import UserError
from anchoring.lm.prompts import Prompter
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
    with pytest.raises(UserError, match="no chat template"):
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
    ],
)
def test_where_a_line_of_answer_ends(tokenizer, config, text, ends, response):
    prompter, ids = (
        Prompter(tokenizer, config, chat=False),
        tokenizer(text, add_special_tokens=False).input_ids,
    )
    assert prompter.ends_line(ids) == ends
    assert prompter.decode(ids[:-1], ids[-1])[0] == response


def test_text_in_the_stop_token_is_kept():
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["++\n"])
    *ids, stop = tokenizer(" C++\n", add_special_tokens=False).input_ids
    assert Prompter(tokenizer, PromptConfig()).decode(ids, stop)[0] == "C++"
