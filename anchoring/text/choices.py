"""The words that a response denies, and the yes, no or option that it gives to a closed question."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from anchoring.text.words import (
    ARTICLES,
    AUXILIARIES,
    LINKS,
    QUESTION_WORDS,
    Word,
    Words,
    content,
    find_all,
    keys,
    word_set,
)

_NEGATIONS = word_set("not never neither nor cannot")
_ENDS_DENIAL = word_set("but until except however although though because since while when which who that so")
_IDIOMS = word_set("only just far sure certain surprisingly mistaken")
_EXCLUDES = word_set("no only except cant dont")
_NEGATING_PAIRS = {("no", "longer"), ("no", "evidence"), ("no", "record"), ("nothing", "to")}
_PROOFS = word_set("true evidence record case correct think believe")
"""After a negation, these deny the "that" clause that follows."""
_OPINIONS = word_set("think believe say seem appear quite always all statement claim answer")
_SUBJECTS = word_set("it he she they there i")


def denied(response: Words, question: Words) -> set[int]:
    """The indices of "Lima" in "It was never Lima" and in "Lima is not the capital".

    A negation that only repeats a negative question, such as "Which is not a capital?", denies nothing.
    """
    found: set[int] = set()
    asks_negative = any(is_negation(word) or word.key in _EXCLUDES for word in question)
    for index, word in enumerate(response):
        after = [one.key for one in response[index + 1 : index + 2]]
        negates = is_negation(word) or (word.key, *after) in _NEGATING_PAIRS
        if word.key in ("wrong", "incorrect") and index and response[index - 1].key in AUXILIARIES:
            found.update(() if asks_negative or word.key in keys(question) else _subject(response, index))
        in_title = word.raw[1:].islower() and word.is_capital and word.key not in ("not", "neither")
        in_title |= word.raw == "Not" and not word.opens_sentence
        if word.key == "but" and index and response[index - 1].key in ("anyone", "anything", "anywhere"):
            negates = True
        if (
            word.key == "no"
            and word.gap.strip() == "?"
            and not any(one.is_joined for one in response[index + 1 : index + 2])
        ):
            found.update(range(index))  # "Lima? No, Quito."
        if word.raw == "Never" and all(one.is_capital for one in response[index:]):
            in_title = False
        if not negates or in_title or _IDIOMS.intersection(after):
            continue
        scope = _negated_words(response, index)
        if not asks_negative:
            found.update(scope, _subject(response, index))
        elif not any(response[at].key in keys(content(question)) for at in scope):
            found.update(scope)
    return found


def is_negation(word: Word) -> bool:
    return word.key in _NEGATIONS or word.key.endswith("n't")


def _in_phrase(word: Word) -> bool:
    """Whether no punctuation but quotes and emphasis parts this word from the one before."""
    return not word.gap.strip(" \xa0-'’s\"“”‘*_")


def _negated_words(words: Words, negation: int) -> range:
    stop = negation + 1
    while stop < len(words) and (_in_phrase(words[stop]) or _follows_initial(words, stop)):
        key = words[stop].key
        starts_clause = key == "and" and not any(word.is_capital for word in words[stop + 1 : stop + 2])
        ends = key in _ENDS_DENIAL and not (key == "that" and words[stop - 1].key in _PROOFS)
        if ends or starts_clause or (key in _SUBJECTS and words[stop - 1].is_capital):
            break
        stop += 1
    return range(negation + 1, stop)


def _subject(words: Words, negation: int) -> range:
    """What stands before "is not" or "never", back to the start of its clause."""
    stop = negation
    if words[negation].key in ("not", "no", "never", "nothing", "wrong", "incorrect"):
        stop -= negation > 0 and words[negation - 1].key.endswith("ly")  # "is certainly not"
        if stop > 0 and words[stop - 1].key in AUXILIARIES:
            stop -= 1
        elif words[negation].key == "not":  # "Lima not Cusco"
            return range(0)
    elif words[negation].key in ("neither", "nor"):
        return range(0)
    start = stop
    while start and (_in_phrase(words[start]) or _follows_initial(words, start)):
        key = words[start - 1].key
        if key in _ENDS_DENIAL or key in _SUBJECTS or (key == "and" and start == stop):
            break
        if key in AUXILIARIES and not words[start - 1].is_capital:  # these words complete an earlier verb
            return range(0)
        start -= 1
    return range(start, stop)


def _follows_initial(words: Words, index: int) -> bool:
    return words[index].gap == ". " and len(words[index - 1].key) == 1 and words[index - 1].is_capital


VERDICTS = {"yes": True, "yeah": True, "yep": True, "true": True, "no": False, "nope": False, "false": False}
NAME_LINKS = word_set("of the de del della di da du des la le van von der den bin al el upon")


def asks_yes_or_no(question: Words) -> bool:
    opens = any(word.key in AUXILIARIES and (word.opens_sentence or "," in word.gap) for word in question)
    asks = any(word.key in QUESTION_WORDS for word in [*question[:2], *question[-2:]])
    return (opens and not asks) or bool({"yes", "true"} & set(keys(question)) and "or" in keys(question))


@dataclass(frozen=True)
class Verdict:
    word: Word
    says_yes: bool


def verdict(response: Words) -> Verdict | None:
    """The yes or no. "Not true" is a no; there is none in "no one", "yes or no" or "I can't say yes"."""
    found: dict[int, Verdict] = {}
    for index, word in enumerate(response):
        following = response[index + 1 : index + 2]
        runs_on = any(after.is_joined and (after.is_content or after.key == "a") for after in following)
        if word.key in VERDICTS and (not runs_on or (index == 0 and VERDICTS[word.key])):
            negated = _is_negated(response, index)
            if not negated or word.key in ("true", "false"):
                found[index] = Verdict(word, VERDICTS[word.key] != negated)
    if not found:
        return None
    first = min(found)
    near = [one for index, one in found.items() if index <= first + 2]
    return found[first] if all(one.says_yes == found[first].says_yes for one in near) else None


def _is_negated(words: Words, index: int) -> bool:
    """Whether a negation precedes this word in its clause, as in "I don't think that is true"."""
    for at in reversed(range(index)):
        if not _in_phrase(words[at + 1]) or words[at].key in ("and", "but", "so", "because"):
            return False
        lead = keys(words[at : at + 2])
        if lead[0] in ("hardly", "scarcely") or lead in (["no", "longer"], ["far", "from"]):
            return index - at <= 2
        if is_negation(words[at]):
            # In "The claim that it is not a port is true", the negation belongs to the claim.
            between = keys(content(words[at + 1 : index]))
            return all(key in _OPINIONS or key.endswith("ly") for key in between)
    return False


@dataclass(frozen=True)
class Option:
    words: Words
    marks: frozenset[str]
    """The words that tell it from the other options."""


def options(question: Words) -> list[Option]:
    """The alternatives in "X or Y", "X, Y or Z" and "between X and Y"; none in any other question."""
    pivot = _find_or(question)
    places = [] if pivot is None else _option_ranges(question, pivot)
    rest = {word.key for index, word in enumerate(question) if not any(index in place for place in places)}
    found = []
    for place in places:
        others = {question[index].key for other in places if other != place for index in other}
        words = question[place.start : place.stop]
        marks = frozenset(keys(content(words))) - others
        found.append(Option(words, marks - rest or marks))
    return found if all(option.marks for option in found) else []


def picked(offered: Sequence[Option], response: Words, question: Words) -> tuple[Option, range] | None:
    """The first option that the response names on its own, and where: not denied, and not in a list."""
    mentions: list[tuple[Option, range]] = []
    for index, word in enumerate(response):
        option = next((option for option in offered if word.key in option.marks), None)
        if option and not (mentions and index in mentions[-1][1]):
            mentions.append((option, _mention(option, response, index)))
    listed = set()
    for index, ((one, first), (other, second)) in enumerate(pairwise(mentions)):
        between = set(keys(response[first.stop : second.start])) - ARTICLES
        if (
            one != other
            and between <= {"and", "or", "nor", "vs"}
            and not response[second.start].opens_sentence
        ):
            listed |= {index, index + 1}
    alone = (mention for index, mention in enumerate(mentions) if index not in listed)
    rejected = denied(response, question)
    topic = set(keys(content(question))) - {word.key for option in offered for word in option.words}
    for option, place in alone:
        # A response that describes both options has picked none until it comes back to the question.
        rest = content(list(takewhile(lambda word: not word.opens_sentence, response[place.stop :])))
        lead = content(
            list(takewhile(lambda word: not word.opens_sentence, response[: place.start + 1][::-1]))
        )
        describes = 0 in listed and len(rest) > 3 and topic.isdisjoint(keys([*lead, *rest]))
        if place.start not in rejected and not describes:
            return option, place
    return None


def _find_or(question: Words) -> int | None:
    inner = list(enumerate(keys(question)))[1:-1]
    if pivots := [index for index, key in inner if key == "or" and not _joins_kinds(question, index)]:
        return pivots[-1]
    asking = [word for word in question if word.key in ("which", "who")]
    after_comma = any("," in word.gap for word in asking)
    if asking and (question[0].key == "between" or (after_comma and question[0].key in ("of", "out"))):
        return next((index for index, key in inner if key == "and"), None)
    return None


def _joins_kinds(question: Words, index: int) -> bool:
    """Whether this "or" is as in "which sport or pastime": it says what is asked for, and offers nothing."""
    kind = question[index - 1]
    return (
        index > 1 and question[index - 2].key in ("which", "what") and kind.is_joined and not kind.is_capital
    )


def _option_ranges(question: Words, pivot: int) -> list[range]:
    """Where the options are, around the "or" at `pivot`."""
    after = next((i for i in range(pivot + 1, len(question)) if question[i].key not in LINKS), pivot)
    first, last = _phrase(question, pivot - 1), _phrase(question, after)
    # "Red wine or white wine" repeats its noun.
    if pivot > 1 and keys(question[last.stop : last.stop + 1]) == [question[pivot - 1].key]:
        first, last = range(min(first.start, pivot - 2), pivot), range(last.start, last.stop + 1)
    if (comma := _last_comma(question, pivot)) is not None:
        first = range(min(comma, first.start), pivot)
    places = [first, last]
    while (start := places[0].start) and question[start].gap.strip() in (",", ";"):
        earlier = _phrase(question, start - 1)
        if question[earlier.start].is_joined or not earlier.start:
            break
        places.insert(0, earlier)
    return places


def _last_comma(question: Words, pivot: int) -> int | None:
    """The first word after the last comma or colon, if no more than a name follows it."""
    for index in reversed(range(1, pivot)):
        word = question[index]
        if word.key in AUXILIARIES | QUESTION_WORDS and not word.is_capital:
            return None
        if word.gap.strip()[:1] in (",", ":", ";"):
            return index if pivot - index <= 5 else None
    return None


def _phrase(question: Words, index: int) -> range:
    """The name around this word, or the word alone if it is no part of one."""

    def named(at: int) -> bool:
        word = question[at]
        return (word.is_capital and word.key != "or" and (at > 0 or word.is_content)) or word.is_number

    def reach(step: int) -> int:
        at = end = index
        while named(index) and 0 <= (at := at + step) < len(question):
            word = question[max(at, at - step)]
            joined = word.is_joined or word.gap in (". ", "'s ", "’s ")
            if not joined or not (named(at) or question[at].key in NAME_LINKS):
                break
            end = at if named(at) else end
        return end

    return range(reach(-1), reach(1) + 1)


def _mention(option: Option, response: Words, index: int) -> range:
    """The longest run of the option's words around this one."""
    start, stop = index, index + 1
    while start and any(find_all(keys(response[start - 1 : stop]), keys(option.words))):
        start -= 1
    while stop < len(response) and any(find_all(keys(response[start : stop + 1]), keys(option.words))):
        stop += 1
    return range(start, stop)
