"""A response beside its question, and which of its words count as an answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from anchoring.text.entities import FILLER
from anchoring.text.spelling import Date, dates
from anchoring.text.words import LINKS, Word, Words, content, copied, find_all, keys, word_set

TITLES = word_set(
    "sir dame lord lady father doctor mr mrs ms president general captain professor king queen emperor pope"
)
# These turn one name into another: Sudan and South Sudan.
_MODIFIERS = word_set("north south east west northern new equatorial central latin")
_PLACES = word_set("country state city town capital province continent")
# These only say what a thing is: the Nile and the Nile River. Not so where a place is asked for.
_KINDS = word_set(
    "river ocean sea mountain island desert station stadium army inc ltd group corporation company fc"
)
_RELATIVES = word_set("father mother son daughter brother sister wife husband friend rival")
_COMPOUNDS = {"football": word_set("american australian canadian gaelic"), "tennis": word_set("table")}


@dataclass(frozen=True)
class Reply:
    """A response and its question, as `terms`."""

    words: list[Word]
    question: list[Word]
    asserted: set[int]
    """The indices of the words that the response asserts."""
    accepted: set[str]
    """The words of all accepted answers."""

    @cached_property
    def said(self) -> list[str]:
        return keys(self.words)

    @cached_property
    def asked(self) -> set[str]:
        return set(keys(self.question))

    @cached_property
    def _known(self) -> set[str]:
        return self.accepted | self.asked

    @cached_property
    def _asks_place(self) -> bool:
        asked = keys(self.question)
        nouns = (asked[at + 1 : at + 4] for at, key in enumerate(asked) if key in ("what", "which"))
        return any(map(_PLACES.intersection, nouns))

    @cached_property
    def dates(self) -> list[Date]:
        return list(dates(self.words))

    @cached_property
    def _unlinked(self) -> list[int]:
        return [index for index, key in enumerate(self.said) if key not in LINKS]

    def find(self, part: Words) -> Iterator[range]:
        """Where these words occur in order, whatever words such as "of" and "the" lie between them."""
        unlinked = self._unlinked
        wanted = [word.key for word in part if word.key not in LINKS]
        listed = "and" in keys(part) or any("," in word.gap for word in part)
        for place in find_all(wanted, [self.said[index] for index in unlinked]):
            start, stop = unlinked[place.start], unlinked[place[-1]] + 1
            if listed or not {"and", "or"} & set(self.said[start:stop]) - set(keys(part)):
                yield range(start, stop)

    def asserts(self, place: range) -> bool:
        """Whether the words are offered as an answer: asserted, not an echo, not inside another name."""
        first = self.words[place.start]
        before = self.words[place.start - 1] if first.is_joined else None
        renamed = before and before.key in _MODIFIERS and before.is_capital and first.is_capital
        if renamed and first.key not in ("asia", "europe"):  # South Asia is in Asia
            return False
        if before and before.key in _COMPOUNDS.get(first.key, ()):
            return False
        if any(word.gap == "-" and word.is_capital for word in self.words[place.stop : place.stop + 1]):
            return False
        known = self._known
        if before and first.gap == "-" and before.is_capital and first.is_capital and before.key not in known:
            return False  # "Korean-American" is not American
        if self._is_part_of_name(place) or self._repeats_name(place):
            return False
        return place.start in self.asserted and not copied(self.words, place, self.question)

    def _repeats_name(self, place: range) -> bool:
        """Whether the response only opens with a name from the question, which has another answer too."""
        said = self.said[place.start : place.stop]
        opens = not content(self.words[: place.start]) and len(content(self.words[place.stop :])) > 1
        restates = set(keys(content(self.question))) <= set(self.said)
        return opens and not restates and self.asked.issuperset(said) and not self.accepted <= self.asked

    def _is_part_of_name(self, place: range) -> bool:
        """Whether a further word makes another name: "Kansas City" for Kansas, "Ann Jordan" for Jordan."""
        first, last = self.words[place.start], self.words[place[-1]]
        known = self._known

        def adds(word: Word) -> bool:
            return word.is_capital and word.is_content and word.key not in known

        for after in self.words[place.stop : place.stop + 1]:
            if after.gap in ("'s ", "’s ") and after.key in _RELATIVES and after.key not in known:
                return True
            if after.gap == ":" and last.is_number and after.is_number and after.key != "00":  # 5:30
                return "how" in self.asked
            runs_on = after.gap == " " or (after.gap == ", " and after.key == "junior")
            if last.is_capital and not last.is_number and runs_on and adds(after):
                site = "where" in self.asked and after.key not in _PLACES | {"beach", "county"}
                surname = "who" in self.asked and len(self.accepted) == 1  # Michelangelo Buonarroti
                if self._asks_place or not (site or surname or after.key in _KINDS):
                    return True
        if first.gap == " " and first.is_capital and place.start and self._asks_place:
            before = self.words[place.start - 1]
            return adds(before) and not before.key.endswith("ern") and before.raw.lower() not in FILLER
        return False

    def stands_alone(self, place: range, alias: Words) -> bool:
        """Whether no word from outside the alias makes these part of a longer name."""
        before = [self.words[place.start - 1]] if self.words[place.start].is_joined else []
        after = [word for word in self.words[place.stop : place.stop + 1] if word.is_joined]
        if keys(after) == ["of"]:
            after = content(self.words[place.stop :])[:1]
        neighbours = [word for word in before if word.key not in TITLES] + after
        return not any(word.is_capital and word.key not in keys(alias) for word in content(neighbours))
