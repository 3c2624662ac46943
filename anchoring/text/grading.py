"""Whether a response gives an accepted answer. docs/data.md has the rules and their measured agreement."""

import re
import string
from collections.abc import Callable, Iterator, Sequence

from anchoring.text import choices
from anchoring.text.matching import gives
from anchoring.text.refusals import is_refusal, without_doubts
from anchoring.text.reply import Reply
from anchoring.text.spelling import terms
from anchoring.text.words import Word, content, fold, keys, split, without_echo

__all__ = ["GRADERS", "exact", "grade", "is_refusal", "substring"]

_HEDGE = re.compile(
    r"(?:about|around|approximately|roughly|nearly|almost|over|more than|at least|up to|typically|usually"
    r"|mainly|mostly|near|during|within|inside|between|outside|through"
    r"|(?:[Tt]he )?(?:[Cc]ity|Republic|Kingdom) of),? "
)
_PUNCTUATION = str.maketrans("", "", string.punctuation)


def grade(response: str, gold: str | Sequence[str], question: str = "") -> bool:
    """Whether `response` gives one of the `gold` answers, in any usual spelling.

    With the `question`, an echo of it does not count, and nor does naming both of its options.
    """
    asked, aliases = terms(question), _aliases(gold)
    offered = choices.options(asked)
    if not offered:
        aliases = [alias for alias in aliases if not _restates(alias, asked)] or aliases
    if (said := keys(split(response))) and any(said == keys(split(alias)) for alias in aliases):
        return True
    if is_refusal(response):
        return False
    if not any(map(is_refusal, aliases)):
        response = without_doubts(response)
    reply = Reply(without_echo(terms(response), asked), asked)
    forms = dict.fromkeys(form for alias in aliases for form in _forms(alias, reply))
    return any(_judge(response, reply, offered, form) for form in forms)


def substring(response: str, gold: str | Sequence[str], question: str = "") -> bool:
    """Whether an answer occurs anywhere in the response, in lower case: the rule that most papers use."""
    return any(alias.lower() in response.lower() for alias in _aliases(gold))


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


def _restates(alias: str, question: list[Word]) -> bool:
    """Whether the alias only describes what is asked, as Wikipedia's "Capital of Peru" does."""
    asked = keys(content(question))
    if not asked or asked[0][:3] not in fold(alias):
        return False
    words = set(keys(content(terms(alias))))
    return asked[0] in words and words <= set(asked) and len(words) >= max(2, len(asked) / 2)


def _forms(alias: str, reply: Reply) -> Iterator[str]:
    """The alias, and what is left of it without its asides and hedges."""
    yield alias
    plain = re.sub(r"\s*\([^()]*\)", "", alias).strip() or alias
    if hedge := _HEDGE.match(plain):
        plain = plain[hedge.end() :]
    yield plain
    if nickname := re.fullmatch(r'([^"“]+) ["“](\w+)["”] ([^"“]+)', plain):
        yield from (f"{nickname[1]} {nickname[3]}", f"{nickname[2]} {nickname[3]}")
    if plain.count(" or ") == 1 and not plain.replace(" or ", " ").istitle():  # not "Dead or Alive"
        yield from (part for part in plain.split(" or ") if part not in ("more", "less", "older", "so"))
    if reply.asked & {"where", "city", "town"} and ", " in plain and " and " not in plain:
        yield plain.partition(", ")[0]


def _judge(response: str, reply: Reply, offered: list[choices.Option], alias: str) -> bool:
    words = terms(alias)
    if not words:  # "!!!" or "*"
        symbols = alias.strip()
        return bool(symbols and re.search(rf"(?<![^\s(\"“']){re.escape(symbols)}(?![^\s).,\"”'])", response))
    if len(words) == 1 and words[0].key in choices.VERDICTS:
        given = choices.verdict(reply.words)
        return given is not None and choices.VERDICTS[given.key] == choices.VERDICTS[words[0].key]
    if option := _option_named(offered, words):
        pick = choices.picked(offered, reply.words)
        return pick is not None and pick[0] == option and _names_option(reply, pick[1], option, words)
    return gives(reply, words)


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
