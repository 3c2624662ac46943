"""The ways in which a response can give one accepted answer. Each rule finds the words that do."""

import re
from collections.abc import Iterator
from itertools import dropwhile, pairwise, permutations

from anchoring.text.choices import NAME_LINKS
from anchoring.text.reply import TITLES, Reply
from anchoring.text.spelling import MONTHS, Date, are_kin, dates, is_ordinal, root
from anchoring.text.words import LINKS, Word, Words, content, find_all, fold, keys, word_map, word_set

_PERSON = word_set(
    "who whom whose actor actress author writer singer artist composer director president player poet "
    "novelist painter scientist man woman person"
)
_DEMONYMS = word_map(
    "england:english scotland:scottish wale:welsh ireland:irish britain:british france:french spain:spanish "
    "germany:german greece:greek poland:polish"
)
_OFFICES = word_set("president minister governor senator mayor chancellor")
_NICKNAMES = word_map(
    "bill:william bob:robert dave:david dick:richard jim:jame joe:joseph kate:katherine mike:michael "
    "steve:stephen tom:thoma tony:anthony"
)
"""As `terms` spells them, like the demonyms."""
_NEAR = 12
"""How many words a description may be spread over."""


def places(reply: Reply, alias: Words, loose: bool) -> Iterator[range]:
    """The words by which the reply gives this answer. With `loose`, a description may be given in part."""
    if not content(alias) or (len(alias) == 1 and len(alias[0].key) <= 2 and not alias[0].is_number):
        rules = [_short_alias]
    elif any(len(date.place) >= len(content(alias)) for date in dates(alias)):
        rules = [_date]
    elif reply.asked.issuperset(keys(content(alias))):
        rules = [_in_order]
    else:
        rules = [_respaced, _word_variant, _nationality, *([_partial_description] if loose else [])]
        if not set(keys(content(alias))).isdisjoint(reply.said):
            rules += [_in_order, _reordered, _listed]
            rules += [_person, _name_without_title, _quantity, _rest_in_question]
    for rule in rules:
        for place in filter(reply.asserts, rule(reply, alias)):
            if not _is_only_from_question(reply, alias, place):
                yield place


def _is_only_from_question(reply: Reply, alias: Words, place: range) -> bool:
    """Whether these words are only the part of the answer that the question gave: "2017" of "3 May 2017"."""
    adds = set(keys(content(alias))) - reply.asked - {"sr"}  # a father may have his son's name
    return bool(adds) and reply.asked.issuperset(reply.said[place.start : place.stop])


def _short_alias(reply: Reply, alias: Words) -> Iterator[range]:
    """An alias such as "IN" or "The Who" needs its capitals, or to be all that is said."""
    for place in find_all(keys(alias), reply.said):
        words = reply.words[place.start : place.stop]
        capitals = words[-1].is_capital and words[-1].raw.isupper() >= alias[-1].raw.isupper()
        after = reply.words[place.stop : place.stop + 1]
        runs_on = any(word.key != "and" and (word.is_joined or word.gap in (".", ". ")) for word in after)
        if place.start == 0 and words[0].raw in "ABCDE" and after and after[0].gap == ". ":
            runs_on = len(after[0].key) == 1  # "B. oak" is an option with its text, and "B. B. King" a name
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
    years = find_all([str(gold.year)], reply.said)
    if "year" in reply.asked:
        yield from years
    elif not (reply.asked & {"day", "date", "month"} or MONTHS.keys() & reply.said):
        yield from (place for place in years if not _is_in_another_date(reply, place.start, gold))


def _is_in_another_date(reply: Reply, year: int, gold: Date) -> bool:
    """Whether the word at `year` is part of a date in digits that cannot be read as the accepted one."""
    for date in reply.dates:
        if year in date.place:
            return date.month != gold.month or gold.day not in (None, date.day)
    written = "".join(word.gap + word.key for word in reply.words[max(year - 2, 0) : year + 1])
    either_order = re.search(r"\b(\d\d?)[-/.](\d\d?)[-/.]\d+$", written)
    if either_order is None:
        return False
    readings = permutations(map(int, either_order.groups()))
    return not any(month == gold.month and gold.day in (None, day) for month, day in readings)


def _in_order(reply: Reply, alias: Words) -> Iterator[range]:
    counts = len(alias) == 1 and not is_ordinal(alias[0]) and "how" in reply.asked
    is_epithet = len(alias) == 2 and alias[0].raw == "the" and alias[1].is_capital
    for place in reply.find(alias):
        if is_epithet and fold(reply.words[place.start].raw) != fold(alias[1].raw):
            continue  # "the state" is not "the States"
        before = [word for word in reply.words[: place.start][-1:] if word.is_number and word.key != "1"]
        several = alias[0].key == "a" and before  # "30 weeks" is not "a week"
        if not several and not (counts and is_ordinal(reply.words[place.start])):
            yield place


def _respaced(reply: Reply, alias: Words) -> Iterator[range]:
    """Other spacing: "hi fi" for "HiFi", and "JS Bach" for "J. S. Bach"."""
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
    """A demonym: "Peruvian" for "Peru", where the question asks who, or for an origin."""
    names = content(alias)
    if len(names) == 1 and (
        reply.asked & {"nationality", "origin", "who"} or {"name", "from"} <= reply.asked
    ):
        for index, key in enumerate(reply.said):
            after = keys([word for word in reply.words[index + 1 : index + 2] if word.is_joined])
            describes = "nationality" not in reply.asked and after not in ([], ["origin"], ["and"], ["or"])
            if (not describes and _is_demonym(key, names[0].key)) or _is_demonym(names[0].key, key):
                yield range(index, index + 1)


def _is_demonym(word: str, place: str) -> bool:
    root = place.rstrip("aeoy")
    regular = len(root) > 3 and re.fullmatch(re.escape(root) + "(an|ian|ean|vian|es|ish|i|e)", word)
    return bool(regular) or _DEMONYMS.get(place) == word


def _reordered(reply: Reply, alias: Words) -> Iterator[range]:
    """Every word, close together. A name's words must be neighbours, and numbers keep their order."""
    wanted = set(keys(alias)) - LINKS
    named = all(word.is_capital for word in content(alias)) and not alias[-1].raw.isupper()
    if len(wanted) < 2 or sum(word.is_number for word in alias) > 1:
        return
    candidates = [index for index, word in enumerate(reply.words) if word.is_content or word.key in wanted]
    for at, start in enumerate(candidates):
        missing = set(wanted)
        for index in (
            candidates[at : at + len(wanted) + (0 if named else 3)] if reply.said[start] in wanted else ()
        ):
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
    if len(found) > 1 and all(found) and not reply.asked.issuperset(keys(items[0])):
        yield max(filter(None, found), key=lambda place: place.stop)


def _person(reply: Reply, alias: Words) -> Iterator[range]:
    """The surname, alone or after given names that agree with the answer's."""
    name = list(dropwhile(lambda word: word.key in TITLES, alias))
    if len(name) > 2 and (name[-1].is_number or name[-1].key in ("junior", "sr")):
        name.pop()
    is_name = all(word.is_capital or word.key in NAME_LINKS - LINKS for word in name)
    if not (reply.asked & _PERSON and is_name and 2 <= len(name) <= 5) or name[-1].is_number:
        return
    if LINKS & set(keys(name)) - {"a"} or any(re.search("[,(]", word.gap) for word in name):
        return
    for place in find_all([name[-1].key], reply.said):
        start = place.start
        while start and _is_given_name(reply.words[start - 1], reply.words[start]):
            start -= 1
        whole = range(start, place.stop)
        given = [key for word in reply.words[start : place.start] for key in _initials(word)]
        if (
            given
            and _agree(given, [key for word in name[:-1] for key in _initials(word)], reply.asked)
            and reply.stands_alone(whole, alias)
        ):
            yield whole
        elif (
            not given
            and reply.stands_alone(place, alias)
            and name[-1].key not in reply.asked
            and (reply.words[start].is_capital or len(content(reply.words)) == 1)
        ):
            yield place


def _is_given_name(word: Word, following: Word) -> bool:
    joined = following.is_joined or (len(word.key) <= 2 and following.gap == ". ")
    return (
        joined
        and word.is_capital
        and (word.key not in TITLES or "." in word.raw)
        and (word.is_content or len(word.key) == 1)
    )


def _initials(word: Word) -> list[str]:
    """The names in one word: two in "J.S."."""
    return list(word.key) if "." in word.raw else [word.key]


def _agree(given: list[str], accepted: list[str], asked: set[str]) -> bool:
    """Whether the given names are the accepted ones, or the first of them. "J" agrees with "John".

    Offices run in families, whose members only a middle name tells apart: John and John Quincy Adams.
    """

    def same(a: str, b: str) -> bool:
        short, long = sorted((a, b), key=len)
        # Ben is short for Benjamin, but Daniel is not for Danielle, nor Paul for Pauline.
        is_clipped = len(short) <= 5 and re.fullmatch(rf"{re.escape(short)}(?!(?:in|ett)[ae]$)...+", long)
        return (
            short in (long, long[0]) or bool(is_clipped) or _NICKNAMES.get(a) == b or _NICKNAMES.get(b) == a
        )

    if len(given) == 1 and (asked.isdisjoint(_OFFICES) or all(len(name) == 1 for name in accepted[1:])):
        return same(given[0], accepted[0])
    return len(given) == len(accepted) and all(map(same, given, accepted))


def _quantity(reply: Reply, alias: Words) -> Iterator[range]:
    """The number alone: "nine" for "nine years", but not "nine months"."""
    counts = "many" in reply.asked and alias[-1].key in reply.asked and not LINKS & set(keys(alias))
    if alias[0].is_number and (counts or not any(word.is_number or word.raw.istitle() for word in alias[1:])):
        for place in _in_order(reply, alias[:1]):
            after = [word for word in reply.words[place.stop : place.stop + 1] if word.is_joined]
            in_date = any(place.start in date.place for date in reply.dates)
            if not in_date and set(keys(content(after))) <= set(keys(alias)):
                yield place


def _rest_in_question(reply: Reply, alias: Words) -> Iterator[range]:
    """The rest is in the question: "Pacific" for "Pacific Ocean", where the question asks which ocean."""
    rest = [word for word in content(alias) if word.key not in reply.asked]
    only_region = rest and any("," in word.gap for word in rest[:1])  # "Ohio" for "Velk, Ohio"
    if rest and len(rest) < len(content(alias)) and not only_region:
        yield from (place for place in reply.find(rest) if reply.stands_alone(place, alias))


def _word_variant(reply: Reply, alias: Words) -> Iterator[range]:
    """One word in another form: "Buddhist" for "Buddhism", or a letter's slip in a longer answer."""
    missing = [word for word in content(alias) if word.key not in reply.said]
    for key in set(keys(content(reply.words))) - reply.asked if len(missing) == 1 else ():
        if are_kin(missing[0].key, key, slip=len(content(alias)) > 1):
            respelt = [word._replace(key=key) if word is missing[0] else word for word in alias]
            yield from (place for place in reply.find(respelt) if reply.stands_alone(place, respelt))


def _name_without_title(reply: Reply, alias: Words) -> Iterator[range]:
    """The name in "the singer Ann Lee" or "Ann Lee of Kent", where the question asks who."""
    alias = alias[alias[0].key == "the" :]
    plain = [index for index, word in enumerate(alias) if not word.is_capital and not word.is_number]
    if not plain or not reply.asked & _PERSON:
        return
    head, tail = alias[: plain[0]], alias[plain[-1] + 1 :]
    names = [head] if len(content(head)) > 1 and alias[plain[0]].key in ("of", "in", "from") else []
    names += [tail] if alias[plain[-1]].is_content and alias[plain[-1]].key not in NAME_LINKS else []
    for name in names:
        yield from (place for place in reply.find(name) if reply.stands_alone(place, alias))


def _partial_description(reply: Reply, alias: Words) -> Iterator[range]:
    """Most of a description, in any form and order: "prevents backflow" for "backflow prevention".

    The last half is enough of a phrase such as "an edible tuber", but not of a compound: "carbon dioxide".
    """
    wanted = [word for word in content(alias) if word.key not in reply.asked]
    if len(wanted) < 2 or all(word.is_capital or word.is_number for word in wanted) or wanted[0].is_number:
        return
    said = {root(reply.said[at]): at for at in sorted(reply.asserted, reverse=True)}
    found = {word: said[root(word.key)] for word in wanted if root(word.key) in said}
    missing = [word for word in wanted if word not in found]
    is_list = "and" in keys(alias) or any("," in word.gap for word in alias)
    half_will_do = len(alias) > 2 and (len(found) > 1 or alias[-1] in found)
    enough = len(found) >= len(missing) if half_will_do else len(found) > len(missing)
    if not enough or (is_list and missing) or any(word.is_number for word in missing):
        return
    place = range(min(found.values()), max(found.values()) + 1)
    if len(place) <= _NEAR and (len(found) > 2 or not _substitutes(reply, alias, found)):
        yield place


def _substitutes(reply: Reply, alias: Words, found: dict[Word, int]) -> bool:
    """Whether another word stands in a missing one's place: "fine salt", or "speed of sound"."""
    for first, last in pairwise(index for index, word in enumerate(alias) if word.is_content):
        present, absent = (first, last) if alias[first] in found else (last, first)
        if alias[present] in found and alias[absent] not in found and alias[absent].key not in reply.asked:
            start = found[alias[present]] - (present - first)
            there = reply.words[max(start, 0) : start + last - first + 1]
            alike = keys(there[1:-1]) == keys(alias[first + 1 : last]) and len(content(there)) == 2
            if alike and all(word.is_joined for word in there[1:]) and not {*keys(there)} <= {*keys(alias)}:
                return True
    return False
