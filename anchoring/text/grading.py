"""Whether a response gives an accepted answer. docs/grading.md has the rules and their measured agreement."""

import re
import string
from collections.abc import Callable, Iterator, Sequence

from anchoring.text import choices, letters, maths
from anchoring.text.assertions import asking_part, asserted_indices
from anchoring.text.matching import places
from anchoring.text.refusals import is_refusal as is_refusal
from anchoring.text.refusals import without_doubts
from anchoring.text.reply import Reply
from anchoring.text.spelling import terms
from anchoring.text.words import (
    Span,
    Word,
    content,
    find_all,
    fold,
    keys,
    span_of,
    split,
    without_echo,
    word_set,
)

_HEDGE = re.compile(
    r"(?:about|around|approximately|roughly|nearly|almost|over|more than|at least|up to|typically|usually"
    r"|(?:the )?(?:early|late)(?= \d)|mainly|mostly|near|during|within|inside|between|outside|through"
    r"|(?:the )?(?:city|republic|kingdom) of),? ",
    re.IGNORECASE,
)
_CATEGORY = re.compile(
    r"(?:(?:[Tt]he|an?) )?(.{4,}?),? (?:film|movie|music|novel|literature|language|section|order|market"
    r"|region|Mountains|Limited|Ltd|Inc)\.?"
)
"""A last word that only says what the answer is: "fantasy film"."""
_CREDIT = re.compile(r"((?:the )?[A-Z].{4,}?) (?:by|as) [A-Z].*")
"""As in "Emma by Jane Austen", "Ann Lee as Emma"."""
_SITE = re.compile(r"([A-Z].+?) (?:in|on|near) (?:([A-Z].+, .+)|[A-Z].+)")
"""As in "Wembley Stadium in London, England"."""
_DATED = re.compile(r"\D*\b[Ii]n (\d{4})\b\D*")
"""As in "first published in 1890"."""
_FEW = 5
"""A longer list of aliases was not written by a person."""
_RENAMING = word_set("known formerly nickname pseudonym renamed")
_PUNCTUATION = str.maketrans("", "", string.punctuation)


def grade(response: str, gold: str | Sequence[str], question: str = "") -> bool:
    """Whether `response` asserts one of the `gold` answers, in any usual spelling.

    A denial does not count. With the `question`, nor does an echo of it, naming both of its options, or a
    mention that comes after another answer.
    """
    return matching_span(response, gold, question) is not None


def matching_span(response: str, gold: str | Sequence[str], question: str = "") -> Span | None:
    """The characters of the first words for which `grade` passes the response; None if it fails."""
    aliases = _aliases(gold)
    options = letters.lettered_options(question)
    if accepted := {letters.option_named(options, alias) for alias in aliases} - {None}:
        pick = None if is_refusal(response) else letters.picked_option(options, without_doubts(response))
        return pick[1] if pick and pick[0] in accepted else None
    # GSM8K's accepted answers are whole solutions, which end with "#### 72".
    aliases = [alias.rpartition("\n#### ")[2] for alias in aliases]
    if span := _calculated_answer(response, aliases, question):
        answer = response[slice(*span)]
        with_unit = answer + re.split(r"[.,;!?\n]", response[span[1] :])[0]
        right = any(
            maths.are_equal(alias, answer)
            if maths.is_formula(alias)
            else _stated(with_unit, [alias], question)
            for alias in aliases
        )
        return span if right else None
    return _stated(response, aliases, question)


def _calculated_answer(response: str, aliases: list[str], question: str) -> Span | None:
    """The value to compare, where the response or an accepted answer is mathematics."""
    has_number = any(
        maths.is_formula(alias) or any(word.is_number for word in terms(alias)) for alias in aliases
    )
    span = maths.final_answer(question, response) if has_number or "\\boxed" in response else None
    if not span and any(maths.is_formula(alias) and re.search(r"[\\^]", alias) for alias in aliases):
        return maths.plain_answer(question, response)
    return span


def _stated(response: str, aliases: list[str], question: str) -> Span | None:
    """The first words that assert one of the aliases."""
    asked = terms(asking_part(question))
    offered = choices.options(asked)
    if not offered:
        in_question = {
            alias
            for alias in aliases
            if _alias_restates_question(alias, asked) or _alias_is_in_question(alias, aliases[0], asked)
        }
        aliases = [alias for alias in aliases if alias not in in_question] or aliases
    if (whole := split(response)) and any(keys(whole) == keys(split(alias)) for alias in aliases):
        return span_of(whole)
    if is_refusal(response):
        return None
    if not any(map(is_refusal, aliases)):
        response = without_doubts(response)
    words = without_echo(without_echo(terms(response), terms(question)), asked)
    accepted = {word.key for alias in aliases for word in terms(alias)}
    reply = Reply(words, asked, asserted_indices(response, words, asked), accepted)
    forms = dict.fromkeys(
        form
        for alias in aliases
        for form in ([alias] if _is_related_page_title(alias, aliases) else _forms(alias, reply))
        # "City of Velk", less its hedge, is only the subject of "What is Velk the capital of?".
        if form in aliases or offered or not _alias_is_in_question(form, aliases[0], asked)
    )
    # TriviaQA's further aliases are Wikipedia's redirects, such as "History of tea": they describe nothing.
    loose = set(_forms(aliases[0], reply) if len(aliases) > _FEW else forms)
    spans = (span for form in forms for span in _matches(response, reply, offered, form, form in loose))
    return min(spans, key=lambda span: (span[1], span[0]), default=None)


def rules_decide(response: str, gold: str | Sequence[str], question: str) -> bool:
    """Whether a failure is final. Only an open answer in words can be a paraphrase that the rules miss."""
    aliases, options = _aliases(gold), letters.lettered_options(question)
    offered = choices.options(terms(asking_part(question)))
    return bool(
        not response.strip()
        or is_refusal(response)
        or any(letters.option_named(options, alias) for alias in aliases)
        or any(_option_named(offered, terms(alias)) for alias in aliases)
        or _calculated_answer(response, aliases, question)
        or any(fold(alias).strip(". ") in choices.VERDICTS for alias in aliases[:1])
    )


def substring(response: str, gold: str | Sequence[str], question: str = "") -> bool:
    """Whether an answer occurs anywhere in the response, in lower case: the rule that most papers use."""
    return any(alias.lower() in response.lower() for alias in _aliases(gold))


def earliest_answer(response: str, gold: str | Sequence[str]) -> Span | None:
    """The first place where `substring` finds an answer, and the longest answer there."""
    found = (re.search(re.escape(alias), response, re.IGNORECASE) for alias in _aliases(gold))
    return min((one.span() for one in found if one), key=lambda span: (span[0], -span[1]), default=None)


def exact(response: str, gold: str | Sequence[str], question: str = "") -> bool:
    """SQuAD's exact match, except that answers of which it leaves nothing are compared as written."""

    def normal(text: str) -> list[str]:
        return (
            re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_PUNCTUATION)).split()
            or text.lower().split()
        )

    return any(normal(alias) == normal(response) for alias in _aliases(gold))


GRADERS: dict[str, Callable[..., bool]] = {"rules": grade, "substring": substring, "exact": exact}


def _aliases(gold: str | Sequence[str]) -> list[str]:
    return [alias for alias in ([gold] if isinstance(gold, str) else gold) if alias.strip()]


def _alias_restates_question(alias: str, question: list[Word]) -> bool:
    """Whether the alias only describes what is asked, as Wikipedia's "Capital of Peru" does."""
    asked = keys(content(question))
    if not asked or asked[0][:3] not in fold(alias):
        return False
    words = set(keys(content(terms(alias))))
    return asked[0] in words and words <= set(asked) and len(words) >= max(2, len(asked) / 2)


def _alias_is_in_question(alias: str, main: str, question: list[Word]) -> bool:
    """Whether the question already contains this alias, and so must be asking for a different name."""
    words = keys(content(terms(_without_asides(alias))))
    asked = keys(content(question))
    renames = "born" in asked[:-1] or not _RENAMING.isdisjoint(asked)
    if set(words) <= set(keys(terms(main))) and not renames:
        return False
    parts = [words, ["".join(words)], *([words[:-1]] if len(words) > 2 else [])]
    return any(any(find_all(part, asked)) for part in parts)


def _is_related_page_title(alias: str, aliases: list[str]) -> bool:
    """Whether this is one of TriviaQA's many page titles that name a related thing: "Court (volleyball)"."""
    return (
        len(aliases) > _FEW and alias != aliases[0] and alias.endswith(")") and "disambiguation" not in alias
    )


def _without_asides(alias: str) -> str:
    return re.sub(r"\s*\([^()]*(?:\)|$)", "", alias).strip() or alias


def _is_title(alias: str, hedge: str) -> bool:
    """Whether a hedge opens a name, as in "Almost Famous"."""
    return not hedge.endswith("of ") and any(letter.isupper() for letter in alias[len(hedge) :])


def _forms(alias: str, reply: Reply) -> Iterator[str]:
    """The alias, and what is left of it without its asides and hedges."""
    yield alias
    plain = _without_asides(alias)
    if (hedge := _HEDGE.match(plain)) and (hedge[0][0].islower() or not _is_title(plain, hedge[0])):
        period = {"early", "late"}.intersection(hedge[0].lower().split())
        if not period or ({"early", "mid", "late"} - period).isdisjoint(reply.said):
            plain = plain[hedge.end() :]
    yield plain
    if nickname := re.fullmatch(r'([^"“]+) ["“](\w+)["”] ([^"“]+)', plain):
        yield from (f"{nickname[1]} {nickname[3]}", f"{nickname[2]} {nickname[3]}")
    if plain.count(" or ") == 1 and not plain.replace(" or ", " ").istitle():  # not "Dead or Alive"
        yield from (part for part in plain.split(" or ") if part not in ("more", "less", "older", "so"))
    if reply.asked & {"where", "city", "town"} and ", " in plain and " and " not in plain:
        yield plain.partition(", ")[0]
    if "when" in reply.asked and (years := re.fullmatch(r"(\d\d)(\d\d)[-–](\d\d)", plain)):  # 1632–53
        yield f"{years[1]}{years[2]} and {years[1]}{years[3]}"
    if "where" in reply.asked and (site := _SITE.fullmatch(plain)):
        yield from filter(None, site.groups())
    if general := _CATEGORY.fullmatch(plain):
        yield general[1]
    if credited := _CREDIT.fullmatch(plain):
        yield credited[1]
    if reply.asked & {"when", "year"} and (dated := _DATED.fullmatch(plain)):
        yield dated[1]


def _matches(
    response: str, reply: Reply, offered: list[choices.Option], alias: str, loose: bool
) -> Iterator[Span]:
    words = terms(alias)
    if not words:  # "!!!" or "*"
        alone = rf"(?<![^\s(\"“']){re.escape(alias.strip())}(?![^\s).,\"”'])"
        yield from (found.span() for found in re.finditer(alone, response) if found[0])
    elif len(words) == 1 and words[0].key in choices.VERDICTS:
        given = choices.verdict(reply.words)
        if given and given.says_yes == choices.VERDICTS[words[0].key]:
            yield span_of([given.word])
    elif option := _option_named(offered, words):
        pick = choices.picked(offered, reply.words, reply.question)
        if pick and pick[0] == option and _names_option(reply, pick[1], option, words):
            yield span_of(reply.words[pick[1].start : pick[1].stop])
    else:
        yield from (span_of(reply.words[place.start : place.stop]) for place in places(reply, words, loose))


def _option_named(offered: list[choices.Option], alias: list[Word]) -> choices.Option | None:
    """The one option that the alias spells, in a shorter or a longer form."""
    spelt = set(keys(content(alias)))
    named = [option for option in offered if option.marks & spelt]
    whole = [option for option in named if option.marks <= spelt or spelt <= set(keys(option.words))]
    return whole[0] if len(whole) == 1 else None


def _names_option(reply: Reply, place: range, option: choices.Option, alias: list[Word]) -> bool:
    """False for "Ann Ray" where the option is "Ann Lee"."""
    shared = not set(keys(alias)).isdisjoint(reply.said[place.start : place.stop])
    return shared and (len(place) == len(option.words) or reply.stands_alone(place, [*option.words, *alias]))
