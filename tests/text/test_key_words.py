import json

import pytest

from anchoring.text.question_spans import key_words, question_spans, with_picks
from anchoring.text.spans import overlapping
from anchoring.text.words import content, span_of, split


def cut(text, spans):
    return "|".join(text[start:stop] for start, stop in spans)


@pytest.mark.parametrize(
    ("text", "subject", "property"),
    [
        ("Which snooker player was simply known as 'The Mole'?", "The Mole", "player"),
        ("Which long river flows through Santa Ana de Velk?", "Santa Ana de Velk", "river"),
        ("In 1947, Ann O'Dell wrote a long book about which sport?", "1947|Ann O'Dell", "sport"),
        ('Who directed "Here I Am" after a long break?', "Here I Am", "directed"),
        ("Who is older, Ann Lee or Bo Ray?", "Ann Lee|Bo Ray", "older"),
        ("What type of animal is a zorble?", "zorble", "animal"),
        ("Name the largest moon crater", "largest moon crater", ""),
        ("what is the meaning of the name velka", "velka", "meaning"),
        ("where was the quiet harbour filmed", "quiet harbour", "filmed"),
        ("when did united velk leave", "united velk", "leave"),
        ("who wrote it", "wrote", ""),
        ("Who is he?", "", ""),
    ],
)
def test_the_subject_and_one_word_for_what_is_asked(text, subject, property):
    assert [cut(text, spans) for spans in key_words(text)] == [subject, property]


def test_a_models_picks_never_overlap_and_the_rule_fills_their_gaps():
    text = "Which river flows through Upper Velk?"
    named = question_spans(text)
    assert cut(text, with_picks(text, named, [(32, 36)], [(26, 36)]).exact) == "river|Velk"
    assert cut(text, with_picks(text, named, [], [(12, 17)]).exact) == "flows|Upper Velk"


def test_the_key_words_keep_what_people_marked_and_leave_room_for_a_control(real_data):
    def rows(name):
        with (real_data / f"{name}.jsonl").open(encoding="utf-8") as file:
            return [json.loads(line) for line in file]

    def covered(words, spans):
        return set(overlapping([span_of([word]) for word in words], spans))

    marked = kept = 0
    for row in rows("marked_questions"):
        words = content(split(row["question"]))
        people = covered(words, row["phrases"])
        marked += len(people)
        kept += len(people & covered(words, question_spans(row["question"]).exact))
    assert kept / marked > 0.88
    texts = [row["question"] for row in rows("triviaqa")[:500]]
    roomy = [2 * len(covered(split(text), question_spans(text).exact)) <= len(split(text)) for text in texts]
    assert sum(roomy) / len(texts) > 0.75
