"""Text as words that know where they are. The word lists, here and in the rules, are English."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

Span = tuple[int, int]
"""Character offsets; the stop is exclusive."""


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def word_map(text: str) -> dict[str, str]:
    """Pairs written as `feet:foot mice:mouse`."""
    return dict(pair.split(":") for pair in text.split())


ARTICLES = word_set("a an the")
AUXILIARIES = word_set(
    "am is are was were do does did has have had can could may might must shall should will would "
    "isn't aren't wasn't weren't don't doesn't didn't hasn't haven't can't couldn't won't wouldn't"
)
QUESTION_WORDS = word_set("what which who whom whose when where why how")
LINKS = ARTICLES | word_set("and or of in on at to for by from with as")
FUNCTION_WORDS = (
    LINKS
    | AUXILIARIES
    | QUESTION_WORDS
    | word_set(
        "be been being i me my we us our you your he him his she her it its they them their this that these "
        "those there here i'm i've i'd i'll you're we're they're not no nor but if so than then also both "
        "either each any some many much such very about into onto upon between among during while because"
    )
)

_MARKS = "".join(chr(code) for code in range(0x300, 0x10000) if unicodedata.category(chr(code))[0] == "M")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Han: a word is one character
_LETTER = rf"(?:[^\W\d_{_UNSPACED}][{_MARKS}]*)"
_SIGN = r"""(?:(?<![^\s("“*=:])(?<!\d )[-−–‐‑‒])?"""
_WORD = re.compile(
    rf"{_SIGN}(?:(?<![\d/])\d{{1,3}}[/⁄]\d{{1,3}}(?![\d/])|[¼-¾⅐-⅞]|(?<![^\s(\"“*$=~−–-])\.\d+)"  # 3/4  ½  .5
    rf"|{_SIGN}\d+(?:,\d{{3}}(?!\d))*(?:\.\d+)?(?i:(?:st|nd|rd|th|['’]?s)\b)?"  # -1,200.5  3rd
    rf"|{_LETTER}(?:\.{_LETTER}(?!{_LETTER}))+"  # U.S.A
    rf"|{_LETTER}(?:[+#♯♭]+|-(?![^\s.,]))(?!\w)"  # A+  C#  O-
    rf"|{_LETTER}+(?:['’](?i:t|m|re|ve|ll|d)\b)?"
    rf"|[{_UNSPACED}][{_MARKS}]*|&"
)
_POSSESSIVE = re.compile(r"(?<=[\w.!)])['’][sS]\b")
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th", "’": "'"}
    | {"♯": "#", "&": "and", "⁄": "/"}
    | dict.fromkeys("−–‐‑‒", "-")
    | dict.fromkeys(map(chr, range(0x300, 0x370)), "")
)


class Word(NamedTuple):
    key: str
    """What is compared: the word without case and accents."""
    raw: str
    start: int
    stop: int
    gap: str
    """The text between the previous word and this one."""

    @property
    def is_number(self) -> bool:
        return self.key.lstrip("-.")[:1].isdigit()

    @property
    def is_content(self) -> bool:
        """False for "the" and "who"; true for "US", and for "May" or "Will" inside a sentence."""
        if self.key not in FUNCTION_WORDS:
            return True
        if self.key in ("may", "will"):
            return self.is_capital and not self.opens_sentence
        return self.key in ("us", "who", "it") and self.raw.isupper()

    @property
    def is_capital(self) -> bool:
        return self.raw[0].isupper()

    @property
    def opens_sentence(self) -> bool:
        return self.start == len(self.gap) or bool(re.search(r"[.!?:]\W*\s|\n", self.gap))

    @property
    def is_joined(self) -> bool:
        """Whether nothing but a space, a hyphen or an apostrophe parts it from the word before."""
        return self.start > len(self.gap) and self.gap in (" ", "\xa0", "-", "'", "’", "")


Words = Sequence[Word]


@lru_cache(maxsize=2**16)
def fold(text: str) -> str:
    return unicodedata.normalize("NFKD", text).casefold().translate(_PLAIN)


def split(text: str) -> list[Word]:
    """The words and numbers of `text`. A possessive's "'s" is left in the next word's gap."""
    words, stop = [], 0
    for found in _WORD.finditer(text):
        raw, start = found[0], found.start()
        if raw in "sS" and start and _POSSESSIVE.match(text, start - 1):
            continue
        key = fold(raw) if raw[-1].isdigit() else fold(raw).replace(".", "")
        words.append(Word(key or raw, raw, start, found.end(), text[stop:start]))
        stop = found.end()
    return words


def keys(words: Words) -> list[str]:
    return [word.key for word in words]


def wording(text: str) -> str:
    """`text` without case, accents and punctuation, unless that leaves nothing."""
    return " ".join(keys(split(text))) or text


def content(words: Words) -> list[Word]:
    return [word for word in words if word.is_content]


def find_all(part: list[str], whole: list[str]) -> Iterator[range]:
    """Each place where `part` occurs in `whole`."""
    for start, key in enumerate(whole if part else ()):
        if key == part[0] and whole[start : start + len(part)] == part:
            yield range(start, start + len(part))


def span_of(words: Words) -> Span:
    return words[0].start, words[-1].stop


def copied(response: Words, place: range, question: Words) -> bool:
    """Whether these words only repeat the question: they come with one of their neighbours from there."""
    said, asked = keys(response), keys(question)
    before = next((i for i in reversed(range(place.start)) if response[i].is_content), None)
    after = next((i for i in range(place.stop, len(response)) if response[i].is_content), None)
    wider = [said[before : place.stop]] if before is not None else []
    wider += [said[place.start : after + 1]] if after is not None else []
    return any(any(find_all(run, asked)) for run in wider)


def without_echo(response: Words, question: Words) -> list[Word]:
    """The response less each repeat of the whole question."""
    echoed = {index for place in find_all(keys(question), keys(response)) for index in place}
    return [word for index, word in enumerate(response) if index not in echoed]
