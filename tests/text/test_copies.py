import pytest

from anchoring.text.copies import find_copies
from anchoring.text.spans import occurrences


@pytest.mark.parametrize(
    ("question", "exact", "response", "answer", "copies"),
    [
        (
            "In what country is Lyon?",
            ["country", "Lyon"],
            "LYON is in the country France",
            "France",
            ["LYON", "country"],
        ),
        ("Where is São Paulo?", ["São Paulo"], "Sao Paulo's country is Brazil.", "Brazil", ["Sao Paulo"]),
        ("Who taught Marie Curie?", ["Marie Curie"], "Lippmann taught Curie.", "Lippmann", ["Curie"]),
        ("Where is Kuwait City?", ["Kuwait City"], "Kuwait City is in Kuwait", "Kuwait", ["Kuwait City"]),
        ("Where is Kuwait City?", ["Kuwait City"], "In Kuwait City", "In Kuwait City", []),
        ("Where is Lyon?", ["Lyon"], "The Lyonnais live in France", "France", []),
        (
            "Who wrote Lord of the Flies?",
            ["Lord of the Flies"],
            "The author of the book is Golding",
            "Golding",
            [],
        ),
        (
            "Who wrote Lord of the Flies?",
            ["Lord of the Flies"],
            "Golding, of Lord of the Flies",
            "Golding",
            ["Lord of the Flies"],
        ),
        ("Who led The Who?", ["The Who"], "The man who led The Who was Daltrey", "Daltrey", ["The Who"]),
        ("Who led the US army?", ["US army"], "Grant led us", "Grant", []),
        ("北京在哪里", ["北京"], "北京在中国", "中国", ["北京"]),
        ("Where is Lyon?", ["Lyon"], "Lyon? Lyon, France", "France", ["Lyon", "Lyon"]),
        ("Where is Lyon?", ["Lyon"], "", "", []),
    ],
)
def test_copies_are_whole_words_in_any_case_and_never_the_answer(question, exact, response, answer, copies):
    asked = [occurrences(phrase, question)[-1] for phrase in exact]
    found = find_copies(question, asked, response, occurrences(answer, response)[-1:])
    assert [response[start:stop] for start, stop in found] == copies
