"""The words that a response names only to reject them."""

from anchoring.text.words import AUXILIARIES, Word, Words, content, keys, word_set

_NEGATIONS = word_set("not never neither nor cannot")
_ENDS_DENIAL = word_set("but until except however although though because since while when which who that so")
_IDIOMS = word_set("only just far sure certain surprisingly mistaken")
_EXCLUDES = word_set("no only except cant dont")
_NEGATING_PAIRS = {("no", "longer"), ("no", "evidence"), ("no", "record"), ("nothing", "to")}
_PROOFS = word_set("true evidence record case correct think believe")
"""After a negation, these deny the "that" clause that follows."""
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
        scope = _following(response, index)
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


def _following(words: Words, negation: int) -> range:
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
