"""The key phrase of a free response. Nothing here sees the gold answer, or the span would leak the label."""

import re
from collections.abc import Iterator, Sequence

from anchoring.text import choices, letters
from anchoring.text.refusals import is_refusal, without_small_talk
from anchoring.text.spelling import CARDINALS, MONTHS, SCALES
from anchoring.text.words import (
    Span,
    Word,
    Words,
    content,
    copied,
    keys,
    span_of,
    split,
    without_echo,
    word_set,
)

FILLER = word_set(
    "sure certainly course okay ok well oh ah hmm hello hi great good thanks thank sorry yes actually indeed "
    "however unfortunately according based provided given believe think know knowledge guess say answer "
    "question correct happy help let ai assistant information maybe perhaps probably likely possibly "
    "currently generally typically usually commonly often although after before since called named known "
    "located situated found considered referred approximately around type kind sort form elements"
)
WANTS_NUMBER = re.compile(
    r"^\W*when\b|\bhow (many|much|old|long|far|tall|high)\b|\b(what|which) (year|date|age|number|century)\b",
    re.IGNORECASE,
)
WANTS_COMMON_NOUN = re.compile(
    r"\b(what|which) (is the |was the )?(kind|type|sort|colou?r|sport|genre|animal|instrument)\b"
    r"|\b(occupation|profession)\b",
    re.IGNORECASE,
)


def key_phrase(question: str, response: str) -> Span | None:
    """The yes or no, the option picked, or else the first phrase of the kind asked for that is new."""
    if is_refusal(response):
        return None
    if closed := closed_answer(question, response):
        return closed
    response, asked = without_small_talk(response), split(question)
    said = without_echo(split(response), asked)
    question_keys = set(keys(asked))
    names = [name for name in _names(said, response) if _is_new(name, question_keys)]
    numbered = bool(WANTS_NUMBER.search(question))
    names.sort(key=lambda name: (_is_adjective(name, response), _is_number(name) != numbered))
    plain = list(
        _runs(said, [_is_new([word], question_keys) and not _is_verb(said, i) for i, word in enumerate(said)])
    )
    # "The capital of Luxembourg is Luxembourg" says nothing new, but its last word is no echo.
    not_echoed = [
        _is_new([word], set()) and not copied(said, range(i, i + 1), asked) for i, word in enumerate(said)
    ]
    others = list(_runs(said, not_echoed))[-1:] if content(said) else list(_runs(said, [True] * len(said)))
    ranked = [*plain, *names] if WANTS_COMMON_NOUN.search(question) else [*names, *plain]
    return next((span_of(phrase) for phrase in [*ranked, *others]), None)


def closed_answer(question: str, response: str) -> Span | None:
    """The yes or no, or the option picked from "X or Y" or by its letter, where a closed question got one."""
    if lettered := letters.picked_option(letters.lettered_options(question), without_small_talk(response)):
        return lettered[1]
    asked = split(question)
    said = without_echo(split(without_small_talk(response)), asked)
    if choices.asks_yes_or_no(asked) and (given := choices.verdict(said)):
        return span_of([given.word])
    if pick := choices.picked(choices.options(asked), said, asked):
        return span_of(said[pick[1].start : pick[1].stop])
    return None


def _is_adjective(name: Words, response: str) -> bool:
    """A guess from the ending and the next word: "French" in "the French author Jules Verne"."""
    word = name[0]
    after = split(response[word.stop : word.stop + 30])[:1]
    describes = any(w.gap == " " and w.is_content and not w.is_capital for w in after)
    return len(name) == 1 and describes and word.key.endswith(("an", "ish", "ese", "ench", "utch", "eek"))


def _is_number(name: Words) -> bool:
    return any(map(_is_numeric, name)) and all(_is_numeric(word) or word.key in MONTHS for word in name)


def _is_new(phrase: Words, question_keys: set[str]) -> bool:
    return any(
        word.is_content and word.key not in question_keys and word.key not in FILLER for word in phrase
    )


def _is_numeric(word: Word) -> bool:
    return word.is_number or word.key in CARDINALS or word.key in SCALES


def _is_verb(words: Words, index: int) -> bool:
    """A guess from the ending and the next word: "Directed by", "that blends"."""
    if index and words[index - 1].key in ("that", "which", "who") and words[index].key.endswith(("s", "ed")):
        return not words[index].is_capital
    after = words[index + 1 : index + 2]
    linked = any(
        word.is_joined and word.key in ("by", "in", "on", "at", "as", "to", "from") for word in after
    )
    cased = words[index].is_capital and not words[index].opens_sentence
    return linked and not cased and words[index].key.endswith(("ed", "ly", "written", "born", "made", "sung"))


def _runs(words: Words, chosen: Sequence[bool]) -> Iterator[Words]:
    """Each unbroken run of chosen words."""
    run: list[Word] = []
    for word, keep in zip(words, chosen, strict=True):
        if run and not (keep and word.is_joined):
            yield run
            run = []
        run += [word] * keep
    if run:
        yield run


def _names(words: Words, text: str) -> Iterator[Words]:
    """Quoted titles, and runs of capitalised words and numbers with the small words that link them."""
    quotes = [range(*found.span()) for found in re.finditer(r'["“][^"“”\n]{1,80}["”]', text)]
    start = 0
    while start < len(words):
        stop = start + 1
        if quote := next((quote for quote in quotes if words[start].start in quote), None):
            stop = start + sum(word.start in quote for word in words[start:])
            yield words[start:stop]
        elif _is_name_word(words, start):
            for index in range(start + 1, len(words)):
                named = _is_name_word(words, index)
                if not _continues(words[index - 1], words[index]):
                    break
                if not named and words[index].key not in choices.NAME_LINKS and words[index].raw != "&":
                    break
                stop = index + 1 if named else stop
            yield words[start:stop]
        start = stop


def _is_name_word(words: Words, index: int) -> bool:
    word, after = words[index], words[index + 1 : index + 2]
    if word.opens_sentence and word.key in ("1", "2", "3") and any(w.gap[:2] in (". ", ") ") for w in after):
        return False  # an item's number
    if word.key == "one" and any(w.key == "of" for w in after):
        return False
    if _is_numeric(word) or (word.key in MONTHS and word.is_capital and any(w.is_number for w in after)):
        return True
    if len(word.raw) == 1 and word.is_capital and any(w.gap in (".", ". ") for w in after):
        return True  # an initial
    if word.opens_sentence and (word.key in FILLER or _is_verb(words, index)):
        return False
    return word.is_capital and word.is_content


def _continues(word: Word, following: Word) -> bool:
    shortened = len(word.key) == 1 or word.key in ("st", "mt", "dr", "mr", "mrs") or word.key in MONTHS
    if following.gap in (".", ". "):
        return shortened and not word.is_number
    if following.gap == ", ":  # May 5, 1990
        return bool(re.fullmatch(r"\d\d?(st|nd|rd|th)? \d{3,4}", f"{word.key} {following.key}"))
    return following.is_joined or (following.gap in ("–", ":", "/") and word.is_number)
