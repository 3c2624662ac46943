"""A response beside its question, and which of its words count as an answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from anchoring.text.choices import is_denied
from anchoring.text.spelling import Date, dates
from anchoring.text.words import LINKS, Word, Words, content, copied, find_all, keys, word_set

TITLES = word_set(
    "sir dame lord lady doctor mr mrs ms president general captain professor king queen emperor pope"
)
# These turn one name into another: Sudan and South Sudan.
_MODIFIERS = word_set("north south east west northern new equatorial central latin")
_COMPOUNDS = {"football": word_set("american australian canadian gaelic"), "tennis": word_set("table")}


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

    @cached_property
    def _unlinked(self) -> list[int]:
        return [index for index, key in enumerate(self.said) if key not in LINKS]

    def find(self, part: Words) -> Iterator[range]:
        """Where these words occur in order, whatever words such as "of" and "the" lie between them."""
        kept = self._unlinked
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
        if before and before.key in _COMPOUNDS.get(first.key, ()):
            return False
        if any(word.gap == "-" and word.is_capital for word in self.words[place.stop : place.stop + 1]):
            return False
        return not is_denied(self.words, place.start) and not copied(self.words, place, self.question)

    def stands_alone(self, place: range, alias: Words) -> bool:
        """Whether no word from outside the alias makes these part of a longer name."""
        before = [self.words[place.start - 1]] if self.words[place.start].is_joined else []
        after = [word for word in self.words[place.stop : place.stop + 1] if word.is_joined]
        if keys(after) == ["of"]:
            after = content(self.words[place.stop :])[:1]
        neighbours = [word for word in before if word.key not in TITLES] + after
        return not any(word.is_capital and word.key not in keys(alias) for word in content(neighbours))
