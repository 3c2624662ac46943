"""What a tokenizer's files say about prompting: the chat template, the end of a turn, and BOS."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from anchoring.errors import UserError
from anchoring.store.io import read_json

Messages = Sequence[dict[str, str]]

_TEMPLATE_DATE = date(2024, 7, 26)
"""Llama 3.2's chat template would insert today's date, and answers would change overnight."""
_ASKED, _ANSWERED, _ASKED_AGAIN = "First question", "First answer", "Second question"


def chat_template(tokenizer: Any, download: bool = True) -> str | None:
    """The tokenizer's own, else the one in `chat_template.json`, which `AutoTokenizer` does not read."""
    if tokenizer.chat_template:
        return tokenizer.get_chat_template()
    return _side_file(tokenizer, "chat_template.json", download).get("chat_template") or None


def render(tokenizer: Any, template: str, messages: Messages, *, reply: bool = True) -> str:
    """The conversation as text, with thinking off and a fixed date. `reply` opens the assistant's turn."""
    clock = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
    template = re.sub(clock, lambda match: repr(_TEMPLATE_DATE.strftime(match[2])), template)
    try:
        return tokenizer.apply_chat_template(
            list(messages),
            tokenize=False,
            add_generation_prompt=reply,
            enable_thinking=False,
            chat_template=template,
        )
    except Exception as error:  # a template is code, and may raise anything
        has_system = any(message["role"] == "system" for message in messages)
        remedy = "move prompt.system's text to prompt.user" if has_system else "set prompt.chat=false"
        raise UserError(f"The model's chat template failed ({error}): {remedy}.") from error


@dataclass(frozen=True)
class Turns:
    """How a chat template lays out an assistant's turn. All is empty for a model that has none."""

    sample: str = ""
    """A short conversation, as the template writes it."""
    gap: str | None = None
    """The white space between the generation prompt and the reply, if the template shows it."""
    between: str = ""
    """All between the reply and the user's next words."""
    end_tokens: frozenset[int] = frozenset()
    end_text: str = ""
    """What ends the turn, where that is ordinary text such as a line that begins with `User:`."""

    @classmethod
    def of(cls, tokenizer: Any, template: str | None) -> "Turns":
        if not template:
            return cls()
        roles = (("user", _ASKED), ("assistant", _ANSWERED), ("user", _ASKED_AGAIN))
        messages = [{"role": role, "content": text} for role, text in roles]
        try:
            prompt, sample = render(tokenizer, template, messages[:1]), render(tokenizer, template, messages)
        except UserError:  # it takes no second turn, so only the declared end tokens are known
            return cls()
        gap = re.match(rf"{re.escape(prompt)}(\s*){_ANSWERED}", sample)
        between = sample.partition(_ANSWERED)[2].partition(_ASKED_AGAIN)[0]
        markers = {
            id: token.content
            for id, token in tokenizer.added_tokens_decoder.items()
            if token.content.strip() and token.content in between
        }
        ids = tokenizer(between, add_special_tokens=False).input_ids
        plain = between[: min(map(between.index, markers.values()), default=None)]
        first_line = plain.strip().partition("\n")[0].strip()
        starts_a_line = plain.lstrip(" ").startswith("\n")
        end_text = first_line and "\n" * starts_a_line + first_line
        if not (starts_a_line or len(first_line) > 2):  # a full stop may also stand inside a reply
            end_text = ""
        return cls(sample, gap[1] if gap else None, between, frozenset(markers).intersection(ids), end_text)


def expects_bos(tokenizer: Any, turns: Turns) -> bool:
    """Whether the model was trained with BOS first, whether or not this copy of its tokenizer adds it.

    A BOS that doubles as the end token (GPT-2) or opens every turn (SmolLM2) says nothing of the kind.
    """
    bos = tokenizer.bos_token
    if not bos or bos in (tokenizer.eos_token, tokenizer.unk_token):
        return False
    if bos in turns.sample:
        return turns.sample.startswith(bos) and turns.sample.partition(_ANSWERED)[0].count(bos) == 1
    return _side_file(tokenizer, "tokenizer_config.json", download=False).get("add_bos_token") is not False


def sign_of_base_model(model_id: str, tokenizer: Any, turns: Turns) -> str | None:
    """Why a model may never have been trained on the chat template that it ships, as Qwen's base models."""
    words = set(re.findall(r"[a-z]+", Path(model_id).name.lower()))
    if words & {"instruct", "chat", "it", "sft", "dpo"}:
        return None
    if words & {"base", "pt", "pretrain", "pretrained"}:
        return "its name says so"
    if turns.sample and tokenizer.eos_token and tokenizer.eos_token not in turns.between:
        return "the template does not end a reply with the tokenizer's end token"
    return None


def _side_file(tokenizer: Any, name: str, download: bool) -> dict[str, Any]:
    """A JSON file from where the tokenizer was loaded, a folder or the hub; empty if there is none."""
    source = tokenizer.name_or_path
    try:
        path = source and cached_file(source, name, local_files_only=not download)
    except (OSError, ValueError):
        return {}
    return read_json(Path(path)) if path else {}
