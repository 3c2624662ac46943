"""Reasoning blocks, such as `<think>…</think>`: where a reply's reasoning ends and its answer begins."""

import re
from dataclasses import dataclass

_TAG = re.compile(r"[<\[◁][|｜/]*[\w▁:-]+[|｜]?[>\]▷]")
_OF_REASONING = re.compile("think|thought|reason|scratch|analysis|reflect", re.IGNORECASE)
_OF_ANSWER = re.compile("answer|response|reply|solution|final|output|assistant", re.IGNORECASE)
_CLOSES = re.compile("/|(?<![a-z])(end|stop|close)|(end|stop|close)(?![a-z])", re.IGNORECASE)
_OPPOSITE = {"begin": "end", "start": "end", "open": "close"}


@dataclass(frozen=True)
class Reasoning:
    """A block is known by its tags' names, or by a tag that the prompt leaves open for the model to close."""

    closer: str = ""
    """The tag that closes the block that the prompt opens; empty if it opens none."""

    @classmethod
    def after(cls, prompt_end: str, known_tags: str, turn_end: str) -> "Reasoning":
        """The reasoning of a reply to a prompt that ends with `prompt_end`.

        Args:
            known_tags: Text that holds the model's own tags: its added tokens and chat template.
            turn_end: What follows a reply in a chat. A tag that is closed there holds the whole reply.
        """
        tags = _TAG.findall(prompt_end)
        if not tags or _CLOSES.search(tags[-1]):
            return cls()
        tag, known = tags[-1], _TAG.findall(known_tags)
        guesses = _closers_of(tag)
        closer = next((guess for guess in guesses if guess in known), "")
        if _OF_REASONING.search(tag):
            named = (other for other in known if _OF_REASONING.search(other) and _CLOSES.search(other))
            return cls(closer or next(named, guesses[0]))
        is_last = prompt_end.rstrip().endswith(tag)
        return cls(closer if is_last and closer not in turn_end and not _OF_ANSWER.search(tag) else "")

    def is_marker(self, token: str) -> bool:
        return token == self.closer or bool(_TAG.fullmatch(token) and _OF_REASONING.search(token))

    def answer_start(self, reply: str) -> int | None:
        """Where the text after the reasoning begins: 0 if there is none, and None if it is still open."""
        start, opened = 0, self.closer
        for tag in _TAG.finditer(reply):
            if not self.is_marker(tag[0]):
                continue
            if tag[0] == self.closer or _CLOSES.search(tag[0]):
                if not opened or _name(opened) == _name(tag[0]):  # not that of an inner block
                    start, opened = tag.end(), ""
            elif not opened and not reply[start : tag.start()].strip():
                opened = tag[0]
        return None if opened else start

    @property
    def skip(self) -> str:
        """Text that closes the prompt's block at once, so that an answer can follow."""
        return f"{self.closer}\n\n" if self.closer else ""


def _name(tag: str) -> str:
    """What an opening tag and its closing one have in common."""
    word = _OF_REASONING.search(tag)
    return word[0].lower() if word else tag


def _closers_of(tag: str) -> list[str]:
    """The ways in which models write the closing form of `tag`, the likeliest first."""

    def opposite(word: re.Match[str]) -> str:
        other = _OPPOSITE[word[0].lower()]
        return other.upper() if word[0].isupper() else other

    renamed = re.sub("|".join(_OPPOSITE), opposite, tag, count=1, flags=re.IGNORECASE)
    left, name, right = re.split(r"(\w(?:.*\w)?)|$", tag, maxsplit=1)
    forms = ("/{}", "end_{}", "{}_end", "end_of_{}", "endof{}")
    guesses = [renamed, *(left + form.format(name) + right for form in forms), f"{tag[0]}/{tag[1:]}"]
    return [guess for guess in guesses if guess != tag]
