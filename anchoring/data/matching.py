"""The ways in which a response can give one accepted answer. Each rule finds the words that do."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from anchoring.data.choices import NAME_LINKS, is_denied
from anchoring.data.spelling import Date, dates, is_ordinal
from anchoring.data.words import LINKS, Word, content, copied, find_all, keys, word_set

# These turn one name into another: Sudan and South Sudan.
_MODIFIERS = word_set("north south east west northern new equatorial central latin")
_TITLES = word_set("sir dame lord lady doctor mr mrs ms president general captain professor junior sr")
_PERSON = word_set(
    "who whom whose actor actress author writer singer artist composer director president player poet "
    "novelist painter scientist man woman person"
)

Words = Sequence[Word]


@dataclass(frozen=True)
class Reply:
    """A response and its question, as `terms`."""

    words: list[Word]
    question: list[Word]

    @cached_property
    def said(self) -> list[str]:
        return keys(self.words)

    @cached_property
    def asked(self) -> set[str]:
        return set(keys(self.question))

    @cached_property
    def dates(self) -> list[Date]:
        return list(dates(self.words))

    def find(self, part: Words) -> Iterator[range]:
        """Where these words occur in order, whatever words such as "of" and "the" lie between them."""
        kept = [index for index, word in enumerate(self.words) if word.key not in LINKS]
        wanted = [word.key for word in part if word.key not in LINKS]
        listed = "and" in keys(part) or any("," in word.gap for word in part)
        for place in find_all(wanted, [self.said[index] for index in kept]):
            start, stop = kept[place.start], kept[place[-1]] + 1
            if listed or not {"and", "or"} & set(self.said[start:stop]) - set(keys(part)):
                yield range(start, stop)

    def asserts(self, place: range) -> bool:
        """Whether the words are offered as an answer: not denied, not an echo, not inside another name."""
        first = self.words[place.start]
        before = self.words[place.start - 1] if first.is_joined else None
        if before and before.key in _MODIFIERS and before.is_capital and first.is_capital:
            return False
        if any(word.gap == "-" and word.is_capital for word in self.words[place.stop : place.stop + 1]):
            return False
        return not is_denied(self.words, place.start) and not copied(self.words, place, self.question)

    def stands_alone(self, place: range, alias: Words) -> bool:
        """Whether no word from outside the alias makes these part of a longer name."""
        neighbours = [self.words[place.start - 1]] if self.words[place.start].is_joined else []
        neighbours += [word for word in self.words[place.stop : place.stop + 1] if word.is_joined]
        known = _TITLES | set(keys(alias))
        return not any(word.is_capital and word.is_content and word.key not in known for word in neighbours)


def gives(reply: Reply, alias: Words) -> bool:
    """Whether the reply gives this answer, by any rule."""
    if not content(alias) or (len(alias) == 1 and len(alias[0].key) <= 2 and not alias[0].is_number):
        rules = [_short]
    elif any(len(date.place) >= len(content(alias)) for date in dates(alias)):
        rules = [_date]
    elif set(keys(content(alias))).isdisjoint(reply.said):
        rules = [_respaced, _nationality]
    else:
        rules = [_in_order, _respaced, _reordered, _listed, _person, _quantity, _rest_in_question]
    return any(reply.asserts(place) for rule in rules for place in rule(reply, alias))


def _short(reply: Reply, alias: Words) -> Iterator[range]:
    """ "IN", "W" and "The Who" are also common words, so they need their capitals or to be all that is said."""
    for place in find_all(keys(alias), reply.said):
        words = reply.words[place.start : place.stop]
        capitals = words[-1].is_capital and words[-1].raw.isupper() >= alias[-1].raw.isupper()
        after = reply.words[place.stop : place.stop + 1]
        runs_on = any(word.is_joined or word.gap in (".", ". ") for word in after)
        doubtful = len(words) == 1 and (
            len(words[0].key) == 1 or (words[0].opens_sentence and not words[0].raw.isupper())
        )
        plain = words[0].is_content and words[0].raw == alias[0].raw and len(words[0].key) > 1
        if len(place) == len(reply.words) or plain or (capitals and not (doubtful and runs_on)):
            yield place


def _date(reply: Reply, alias: Words) -> Iterator[range]:
    """The same date in any order, or as much of it as the question asks for."""
    gold = next(dates(alias))
    for date in reply.dates:
        same_day = gold.day in (None, date.day) or (date.day is None and not reply.asked & {"day", "date"})
        if date.month == gold.month and same_day and gold.year in (None, date.year):
            yield date.place
    if "year" in reply.asked:
        yield from find_all([str(gold.year)], reply.said)


def _in_order(reply: Reply, alias: Words) -> Iterator[range]:
    counts = len(alias) == 1 and not is_ordinal(alias[0]) and "how" in reply.asked
    for place in reply.find(alias):
        if not (counts and is_ordinal(reply.words[place.start])):
            yield place


def _respaced(reply: Reply, alias: Words) -> Iterator[range]:
    """ "Hi fi" for "HiFi", and "JS Bach" for "J. S. Bach"."""
    wanted = "".join(keys(alias))
    if len(wanted) < 4 or any(word.is_number for word in alias):
        return
    for start, joined in enumerate(reply.said):
        stop = start + 1
        while joined != wanted and wanted.startswith(joined) and stop < len(reply.said):
            joined, stop = joined + reply.said[stop], stop + 1
        if joined == wanted and stop - start != len(alias):
            yield range(start, stop)


def _nationality(reply: Reply, alias: Words) -> Iterator[range]:
    """ "Peruvian" for "Peru", where the question asks for a nationality."""
    if "nationality" in reply.asked and len(alias) == 1 and len(root := alias[0].key.rstrip("aeoy")) > 3:
        for index, key in enumerate(reply.said):
            if re.fullmatch(re.escape(root) + "(an|ian|ean|vian|es|ish|i|e)", key):
                yield range(index, index + 1)


def _reordered(reply: Reply, alias: Words) -> Iterator[range]:
    """Every word, close together. A name's words must be neighbours, and numbers keep their order."""
    wanted = set(keys(content(alias)))
    named = all(word.is_capital for word in content(alias)) and not alias[-1].raw.isupper()
    if sum(word.is_number for word in alias) > 1:
        return
    kept = [index for index, word in enumerate(reply.words) if word.is_content]
    for at, start in enumerate(kept):
        missing = set(wanted)
        for index in kept[at : at + len(wanted) + (0 if named else 3)] if reply.said[start] in wanted else ():
            missing.discard(reply.said[index])
            if not missing and not (named and {"and", "or"} & set(reply.said[start:index])):
                yield range(start, index + 1)
                break


def _listed(reply: Reply, alias: Words) -> Iterator[range]:
    """Every item of "X, Y and Z", anywhere."""
    items: list[list[Word]] = [[]]
    for word in alias:
        if word.key == "and" or "," in word.gap:
            items.append([])
        items[-1].append(word)
    found = [next(filter(reply.asserts, reply.find(item)), None) for item in items if content(item)]
    if len(found) > 1 and all(found):
        yield from filter(None, found)


def _person(reply: Reply, alias: Words) -> Iterator[range]:
    """The surname, alone or after given names that agree with the answer's."""
    name = [word for word in alias if word.key not in _TITLES]
    if len(name) > 2 and name[-1].is_number:
        name.pop()
    is_name = all(word.is_capital or word.key in NAME_LINKS - LINKS for word in name)
    if not (reply.asked & _PERSON and is_name and 2 <= len(name) <= 5) or name[-1].is_number:
        return
    if LINKS & set(keys(name)) - {"a"} or any("," in word.gap for word in name):
        return
    for place in find_all([name[-1].key], reply.said):
        start = place.start
        while start and _is_given_name(reply.words[start - 1], reply.words[start]):
            start -= 1
        given, whole = reply.said[start : place.start], range(start, place.stop)
        if given and _agree(given, keys(name[:-1])) and reply.stands_alone(whole, alias):
            yield whole
        elif len(content(reply.words)) == 1 and name[-1].key not in reply.asked:
            yield place


def _is_given_name(word: Word, following: Word) -> bool:
    joined = following.is_joined or (len(word.key) <= 2 and following.gap == ". ")
    return joined and word.is_capital and word.key not in _TITLES and (word.is_content or len(word.key) == 1)


def _agree(one: list[str], other: list[str]) -> bool:
    """Whether the first names agree, and the shorter list's others are in the longer; "J" agrees with "John"."""
    short, long = sorted((one, other), key=len)

    def same(a: str, b: str) -> bool:
        return a.startswith(b) or b.startswith(a)

    return same(short[0], long[0]) and all(any(same(a, b) for b in long[1:]) for a in short[1:])


def _quantity(reply: Reply, alias: Words) -> Iterator[range]:
    """ "Nine" for "nine years", but not "nine months"."""
    if alias[0].is_number and not any(word.is_number or word.raw.istitle() for word in alias[1:]):
        for place in _in_order(reply, alias[:1]):
            after = [word for word in reply.words[place.stop : place.stop + 1] if word.is_joined]
            in_date = any(place.start in date.place for date in reply.dates)
            if not in_date and set(keys(content(after))) <= set(keys(alias)):
                yield place


def _rest_in_question(reply: Reply, alias: Words) -> Iterator[range]:
    """ "Pacific" for "Pacific Ocean", where the question asks which ocean."""
    rest = [word for word in content(alias) if word.key not in reply.asked]
    if rest and len(rest) < len(content(alias)):
        yield from (place for place in reply.find(rest) if reply.stands_alone(place, alias))
