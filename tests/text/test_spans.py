import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from anchoring.text.answer_spans import answer_spans
from anchoring.text.question_spans import question_spans
from anchoring.text.spans import locate, overlapping


def cut(text, spans):
    return "|".join(text[start:stop] for start, stop in spans)


@pytest.mark.parametrize(
    ("text", "subject", "property", "expected"),
    [
        ("What is the capital of Upper Velk?", "Upper Velk", "capital", ("Upper Velk", "capital")),
        ("In what city was Ann Lee born?", "Ann Lee", "place of birth", ("Ann Lee", "city|born")),
        ("What is Zoë's occupation?", "zoe", "Occupation", ("Zoë", "occupation")),
        ("In what country is No country?", "No country", "country", ("No country", "country")),
        ("Who wrote The author?", "The author", "author", ("The author", "wrote")),
        ("What genre is Go (1999)!?", "Go (1999)!", "genre", ("Go (1999)!", "genre")),
        ("Who wrote Ember?", "Ember", None, ("Ember", "")),
    ],
)
def test_named_subject_and_property(text, subject, property, expected):
    spans = question_spans(text, named_subject=subject, named_property=property)
    assert (cut(text, spans.subject), cut(text, spans.property)) == expected
    assert spans.exact == tuple(sorted(spans.subject + spans.property))


def test_a_subject_that_is_also_a_word_of_the_template():
    spans = question_spans("Who is the author of Who?", named_subject="Who", named_property="author")
    assert spans.subject == ((21, 24),)


@pytest.mark.parametrize(
    ("text", "subject", "exact"),
    [
        ("who wrote the river's last song", None, "wrote|river|last|song"),
        ("Which US state did Will Marsh leave in May 1990?", None, "US|state|Will|Marsh|leave|May|1990"),
        ("How long is the Velk?", "geography", "long|Velk"),
        ("Who is he?", None, ""),
    ],
)
def test_content_words_stand_in_for_a_subject(text, subject, exact):
    spans = question_spans(text, named_subject=subject, every_word=True)
    assert (spans.subject, spans.property, cut(text, spans.exact)) == ((), (), exact)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (" Ann Lee.", "Ann|Lee"),
        (' "3.5 km", C#!', "3.5|km|C#"),
        (" ...", ""),
        ("", ""),
        ("e\u0301 €", "e\u0301|€"),
    ],
)
def test_the_response_less_its_punctuation(response, expected):
    assert cut(response, answer_spans("Q?", response, "response")) == expected


WHO, OLDER = "Who wrote Tin Rain?", "Who is older, Ann Lee or Bo Kim?"


@pytest.mark.parametrize(
    ("question", "response", "expected"),
    [
        (WHO, "Sure! I believe Tin Rain was written by Ann van der Lee in 1990.", "Ann van der Lee"),
        (WHO, '"Tin Rain" is a 1990 novel by the French author J. R. Marsh.', "J. R. Marsh"),
        (WHO, "I'm glad you asked. Written by **Bo Kim**, it sold well.", "Bo Kim"),
        (WHO, "I'm not sure about Orm, but maybe Bo Kim.", "Bo Kim"),
        (WHO, "1. Bo Kim\n2. Ann Lee", "Bo Kim"),
        (WHO, "I don't know.", ""),
        (WHO, WHO, ""),
        (WHO, "", ""),
        ("Which band?", "The Who", "The Who"),
        ("Which book?", 'It is "the road to Velk", I think.', "the road to Velk"),
        ("When did it open?", "Bo Kim opened it on May 5, 1990, in Orm.", "May 5, 1990"),
        ("How many legs has a velk?", "A velk in Orm has six legs.", "six"),
        ("What type of animal is a velk?", "A velk is a small antelope found in Africa.", "small antelope"),
        ("What is the capital of Velk?", "The capital of Velk is Velk.", "Velk"),
        ("Are Velk and Orm both rivers?", "Well, no, Orm is a lake in Peru.", "no"),
        (OLDER, "Ann Lee and Bo Kim are from Peru. Bo Kim is older than Ann Lee.", "Bo Kim"),
        ("Is it red or blue?", "In Peru it is blue.", "blue"),
        ("In which town or village was Ann born?", "In the town of Velk.", "Velk"),
    ],
)
def test_the_key_entity(question, response, expected):
    assert cut(response, answer_spans(question, response, "entity")) == expected


@pytest.mark.parametrize(
    ("phrase", "text", "span"),
    [
        ("It", "Is it in Italy, like It?", (21, 23)),
        ("ann", "Joanna and Ann", (11, 14)),
        ("cafe", "a cafe\u0301", (2, 7)),
        ("lee", "İİ LEE", (3, 6)),
        ("北京", "首都是北京", (3, 5)),
        ("an", "Joanna", None),
        (" ", "a b", None),
    ],
)
def test_locate(phrase, text, span):
    assert locate(phrase, text) == span


def test_overlap_with_leading_spaces_and_empty_tokens():
    #         BOS     "of"    " "     " Upper" " "    "Velk"   "?"       padding
    offsets = [(0, 0), (0, 2), (3, 3), (2, 8), (9, 9), (9, 13), (13, 14), (0, 0)]
    assert overlapping(offsets, [(3, 13)]) == [3, 4, 5]
    assert overlapping(offsets, [(0, 2)]) == [1]
    assert overlapping(offsets, [(4, 4)]) == []


@pytest.fixture(scope="module", params=[False, True], ids=["with-spaces", "trimmed"])
def tokenizer(request):
    """Byte-level BPE, which splits a character over tokens and joins a space to the next word."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=request.param, add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(["Who wrote a b é 北 0 1 then?"], trainer)
    return tokenizer


@given(st.text(min_size=1, max_size=20).map(str.strip).filter(bool))
def test_a_subjects_tokens_spell_it_and_nothing_else(tokenizer, subject):
    text = f"Who wrote {subject}"
    spans = question_spans(text, named_subject=subject).subject
    encoding = tokenizer.encode(text)
    tokens = [encoding.ids[index] for index in overlapping(encoding.offsets, spans)]
    assert tokenizer.decode(tokens).strip() == subject


PIECES = ["or", "the", "May", "5", "I don't know", "no", "Lee", "A.", '"', ",", "\n", "of", "is"]
TEXT = st.text(max_size=40) | st.lists(st.sampled_from(PIECES), max_size=10).map(" ".join)


@given(TEXT, TEXT, st.none() | TEXT, st.none() | TEXT)
def test_spans_are_ordered_inside_their_text_and_have_tokens(
    tokenizer, question, response, subject, property
):
    found = [(question, question_spans(question, named_subject=subject, named_property=property).exact)]
    found += [(response, answer_spans(question, response, kind)) for kind in ("response", "entity")]
    for text, spans in found:
        edges = [0, *(edge for span in spans for edge in span), len(text)]
        assert edges == sorted(edges)
        offsets = tokenizer.encode(text).offsets
        assert all(overlapping(offsets, [span]) for span in spans)
