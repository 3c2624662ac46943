"""The part of a response that asserts its answer. Nothing here sees the gold answer.

Grades and the reader's spans are both taken from this part, so that the label describes the text that the
probe reads.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from anchoring.text.choices import denied, is_negation
from anchoring.text.entities import FILLER, WANTS_COMMON_NOUN, WANTS_NUMBER
from anchoring.text.spelling import is_ordinal
from anchoring.text.words import (
    ARTICLES,
    AUXILIARIES,
    QUESTION_WORDS,
    Word,
    Words,
    content,
    find_all,
    keys,
    word_set,
)

_SENTENCE_END = re.compile(
    r"(?<!\b[A-Zv])(?<!\b(?:St|Mt|Dr|Mr|Ms|Jr|Sr|No|vs|Co))(?<!\b(?:Mrs|Inc|Ltd|Gen|Rev))(?<!\bBros)"
    r"[.!?]+[\"”’')*]*\s+(?![a-z])|\n\s*"
)
_SETTING = re.compile(r"^When [^,]+, (?:in |on |at |to )?")
_ITEM = re.compile(r"(?<![^\s(*])(\d\d?)[.):](?=\**\s+\S)")
_ASIDES = word_set(
    "which who whom whose where although though while whereas because since after before when but near"
)
"""After an answer, these start a remark on it."""
_COMPARISON = re.compile(
    r"(?:(?<!more )(?<!less )(?<!fewer )(?<!none other )than|unlike|instead of|as opposed to|similar to"
    r"|(?:compared|confused) (?:to|with)|resembl\w+|(?:much|just|bit|is) like)$"
)
_DISTANCES = word_set("mile kilometer far")
_RENAMES = word_set("known called named aka titled type form kind located situated part translate mean now")
_HEARSAY = re.compile(
    r"\b(?:many|some|most|people|often|commonly|widely|might|may|once) (?:\w+ ){0,2}"
    r"(?:think|thought|believed?|say|said|assumed?|guess|mistaken|expect)\b"
)
_MIXTURE = re.compile(r"(?:elements|variety|range|blend|mix|mixture) of")
_GUESS = re.compile(r"(?:could|might|may) be|(?:either|maybe|perhaps|possibly) ")
_WANTS_SEVERAL = word_set("are were some where example")
_SENTENCES = 2
"""Past this many, a sentence counts only if it comes back to the question."""
_VAGUE = word_set("several various variety range list change varies vary many multiple depends depending i")
_PERSON_OR_PLACE = word_set("who whom whose where country city state town capital")


def asking_part(question: str) -> str:
    """The question with any passage blanked out by spaces, so that only the sentence that asks is left."""
    edges = [0, *(found.end() for found in _SENTENCE_END.finditer(question)), len(question)]
    sentences = [question[start:stop] for start, stop in pairwise(edges)]

    def asks(sentence: str) -> bool:
        words = re.findall(r"\w+", _SETTING.sub("", sentence).lower().partition(",")[0])
        return "?" in sentence or words[:1] == ["name"] or not QUESTION_WORDS.isdisjoint(words[:3])

    if not any(map(asks, sentences)):
        return question
    offers = " or " in sentences[-1]  # "Who is older? Ann or Bo."
    is_question = [asks(one) or "." not in one or (offers and one is sentences[-1]) for one in sentences]
    return "".join(one if keep else " " * len(one) for one, keep in zip(sentences, is_question, strict=True))


def asserted_indices(response: str, words: Words, question: Words) -> set[int]:
    """The indices of the words that can be the answer, up to the end of the first clause that gives one.

    Left out are a list's numerals, and what is denied, compared with, or reported only to be corrected; and
    any sentence before one that restates the question and answers it.

    Args:
        response: The text.
        words: Its `terms`.
        question: The `terms` of the question's `asking_part`.
    """
    numerals = set(_numerals(response))
    asserted = {index for index, word in enumerate(words) if word.start not in numerals}
    asserted -= denied(words, question) | set(_compared_with(words, question))
    asserted -= set(_items_after_first_in_list(words, numerals, question))
    sentence_starts = {found.end() for found in _SENTENCE_END.finditer(response)}
    starts = [
        index
        for index, word in enumerate(words)
        if not sentence_starts.isdisjoint(range(word.start - len(word.gap), word.start + 1))
        and word.key != "specifically"
        and not _is_item(response, word, numerals)
        and not (index and words[index - 1].start in numerals)
    ]
    offered = 0
    for start, stop in pairwise([0, *filter(None, starts), len(words)]):
        asserted -= {
            *_hearsay(words, start, stop),
            *_items_after_first_in_series(words, start, stop, question),
        }
        if offered >= _SENTENCES and question and not _restates(words[start:stop], question):
            asserted -= set(range(start, stop))
        for end in [*(at for at in range(start + 1, stop) if _starts_aside(words, at, question)), stop]:
            if _is_answer(clause := [words[at] for at in range(start, end) if at in asserted], question):
                first = start if _restates(clause, question) else 0  # what came before was background
                return {index for index in asserted if first <= index < end}
        offered += "i" not in keys(words[start:stop])
    return asserted


def _items_after_first_in_series(words: Words, start: int, stop: int, question: Words) -> range:
    """In "a blend of folk, rock and soul" or "maybe Lima, Cusco or Quito", the items after the first."""
    asked = keys(question)
    if not question or _WANTS_SEVERAL.intersection(asked):
        return range(0)
    for at in range(start, stop - 1):
        pair = f"{words[at].raw} {words[at + 1].raw}".lower()
        guesses = _GUESS.match(pair) and "or" in keys(words[at:stop])
        if (guesses or _MIXTURE.fullmatch(pair)) and words[at].key not in asked:
            later = (i for i in range(at + 2, stop) if "," in words[i].gap or words[i].key in ("and", "or"))
            return range(next((i for i in later if words[i].key not in ("including", "from")), stop), stop)
    return range(0)


def _items_after_first_in_list(words: Words, numerals: set[int], question: Words) -> range:
    """Where one answer is asked for and a numbered list is given, the items after the first."""
    items = [at for at, word in enumerate(words) if word.start in numerals]
    asked = keys(question)
    asks_one = {"is", "was"}.intersection(asked) and _WANTS_SEVERAL.isdisjoint(asked)
    return range(items[1], len(words)) if asks_one and len(items) > 2 else range(0)


def _restates(said: Words, question: Words) -> bool:
    topic = set(keys(content(question)))
    return len(topic.intersection(keys(said))) > len(topic) * 0.8


def _numerals(response: str) -> Iterator[int]:
    """Where the numbers of a list's items start."""
    run: list[re.Match[str]] = []
    for item in _ITEM.finditer(response):
        run = [item] if item[1] == "1" else run + [item] * (int(item[1]) == len(run) + 1 > 1)
        before = response[: item.start()].rstrip(" *(")
        if len(run) > 1 or before.endswith("\n") or (item[1] == "1" and before.endswith(":")):
            yield from (one.start() for one in run or [item])
    is_list = len(run) >= (1 if "\n" in response else 2)
    if is_list and (cut := re.search(rf"(?<=\s){len(run) + 1}\.?$", response)):
        yield cut.start()
    yield from (found.start(1) for found in re.finditer(r"\S ?\[(\d\d?)\]", response))  # a footnote


def _is_item(response: str, word: Word, numerals: set[int]) -> bool:
    """Whether this word opens a list's item, which continues the sentence that introduces the list."""
    return word.start in numerals or bool(re.search(r":\s*\n|\n\s*[-*•] ", word.gap))


def _compared_with(words: Words, question: Words) -> Iterator[int]:
    """The words after "older than" or "unlike", unless the question asks for such a comparison."""
    asked = set(keys(question))
    for index, word in enumerate(words):
        lead = " ".join(one.raw.lower() for one in words[max(index - 2, 0) : index + 1])
        found = _COMPARISON.search(lead) or (word.key == "like" and "," in word.gap)
        if found and asked.isdisjoint(("than", "like", "similar", "resemble", "compared")):
            for at in range(index + 1, len(words)):
                if not words[at].is_joined or words[at].key in AUXILIARIES | {"but", "it"}:
                    break
                yield at


def _hearsay(words: Words, start: int, stop: int) -> range:
    """In "Many think it is Sydney, but it is Canberra", the words before "but"."""
    for at in range(start + 1, min(stop + 1, len(words))):
        conceded = words[start].key in ("although", "though", "while") and "," in words[at].gap
        if conceded or words[at].key in ("but", "however", "actually"):
            said = " ".join(word.raw.lower() for word in words[start:at])
            return range(start, at) if _HEARSAY.search(said) else range(0)
    return range(0)


def _starts_aside(words: Words, index: int, question: Words) -> bool:
    word, ahead = words[index], keys(words[index + 1 : index + 5])
    if word.is_capital or _RENAMES.intersection(ahead) or ahead[:2] == ["is", "in"]:
        return False
    if not re.search("[,;(—]", word.gap):
        if words[index - 1].key in ("in", "of", "to") or any(find_all(ahead[:1], keys(question)[1:])):
            return False
        if word.key == "and" and ahead[:1] in (["later"], ["then"]):
            return True
        return word.key in ("which", "who", "although", "whereas", "because", "after", "while")
    describes = word.key in ("a", "an") or "of" in ahead[:2]  # "Ann, a friend of Bo"
    describes &= "where" not in keys(question)  # "Ash Hall, a house in Velk" answers twice
    describes |= "from" in ahead[:3] and not _DISTANCES.isdisjoint(ahead[:2])
    describes |= (
        "(" in word.gap and len(ahead) > 1 and all(one.is_joined for one in words[index + 1 : index + 3])
    )
    new_clause = (
        word.key == "and" and not AUXILIARIES.isdisjoint(ahead[1:3]) and "," not in words[index - 1].gap
    )
    return word.key in _ASIDES or ";" in word.gap or describes or new_clause


def _is_answer(said: Words, question: Words) -> bool:
    """Whether a clause answers: it is bare or restates the question, and adds the kind of thing asked for."""
    asked, text = set(keys(question)), " ".join(word.raw for word in question)
    topic, words = set(keys(content(question))), content(said)
    new = [word for word in words if word.key not in asked and word.raw.lower() not in FILLER]
    new = [
        word for word in new if not word.key.endswith("ly") or (word.is_capital and not word.opens_sentence)
    ]
    bare = len(new) <= 3 and not any(word.key.endswith("ed") and not word.is_capital for word in new)
    vague = any(word.raw.lower() in _VAGUE and word.key not in asked for word in said)
    if not topic or not (bare or _restates(said, question)) or vague or any(map(is_negation, new)):
        return False
    if WANTS_NUMBER.search(text):
        numbers = [word for word in new if word.is_number and not is_ordinal(word) and word.key[-1] != "s"]
        if "many" in asked:  # "in 1995" is no count
            years = {word for before, word in pairwise(said) if before.key == "in" and len(word.key) == 4}
            numbers = [word for word in numbers if word not in years]
        return any("when" not in asked or len(word.key) > 2 for word in numbers)
    if "how" in asked or "why" in asked:
        return False
    if asked & _PERSON_OR_PLACE and not WANTS_COMMON_NOUN.search(text):
        return any(word.is_capital and _is_offered(said, said.index(word), asked) for word in new)
    # "The war began in 1941" is no answer to "What started the war?"
    dated = any(word.is_number for word in new) and len(new) < len(words)
    return bool(new) and (not dated or any(_is_offered(said, said.index(word), {"who"}) for word in new))


def _is_offered(said: Words, index: int, asked: set[str]) -> bool:
    """Whether a name stands where an answer does: it opens the clause, or follows "is", "by" or "in"."""
    word = said[index]
    if re.search('["“]', word.gap):
        return False
    leads = (
        ("is", "was", "are", "were", "by", "be")
        if asked & {"who", "whom"}
        else ("is", "was", "in", "at", "from", "of")
    )
    before = [one for one in said[:index] if not one.is_content and one.key not in ARTICLES]
    if not before:
        return all(not one.is_capital or one.raw.lower() in FILLER for one in said[:index])
    between = said[said.index(before[-1]) + 1 : index]
    return before[-1].key in leads and not any(one.is_capital or one.key in ("a", "an") for one in between)
