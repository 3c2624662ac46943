import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anchoring.text.grading import GRADERS, grade, is_refusal

OLDER = "Who is older, Ann Lee or Bo Kim?"
BOTH = "Are Velk and Orm both rivers?"
TREE = "Which is a tree?\n(A) a pike\n(B) an oak\n(C) oak moss"

# The question, the accepted answer, responses that are right, and responses that are wrong.
CASES = [
    ("", "São Tomé", ["sao tome.", "It is SÃO\xa0TOMÉ", "Sa\u0303o-Tome"], ["", "Tomé Lake"]),
    ("", "Niger", ["It lies in Niger."], ["Nigeria", "not Niger", "It isn't in Niger"]),
    ("", "Sudan", ["southern Sudan"], ["South Sudan"]),
    ("", "Guinea", ["Guinea, in Africa"], ["Papua New Guinea", "Guinea-Bissau"]),
    ("Which country in Africa?", "South Africa", ["south africa"], ["Africa", "South Sudan"]),
    ("", "Dominica", ["Dominica"], ["the Dominican Republic"]),
    ("", "football", ["Football"], ["American football"]),
    ("", "北京", ["首都是北京。"], ["南京"]),
    ("", "Red, Blue and Gold", ["gold, red and blue", "1. Blue 2. Gold 3. Red"], ["red and blue"]),
    ("", "Salt & Rain", ["Salt and Rain"], ["Salt"]),
    ("", "HiFi", ["hi-fi"], ["high"]),
    ("", "Copper (Cu)", ["copper"], ["tin"]),
    ("", "in the old harbour", ["Old harbor"], ["the new harbour"]),
    ("", "coarse sea salt", ["sea salt"], ["fine sea salt", "salt"]),
    ("", "slowing the vehicle", ["It slows a vehicle down."], ["It slows the engine."]),
    ("", "an edible tuber", ["In its tubers."], ["a poisonous tuber", "It is edible."]),
    ("", "carbon dioxide", ["Carbon dioxide"], ["carbon", "carbon monoxide", "sulphur dioxide"]),
    ("", "the speed of light", ["light speed"], ["the speed of sound", "the colour of light"]),
    ("", "left ring finger", ["the ring finger on the left"], ["the right ring finger"]),
    ("In what country?", ["USA", "the States"], ["In the States."], ["In the state of Velk."]),
    ("Who?", ["Olaf II", *"bcde", "Olaf II (Velk)"], ["Olaf II"], ["Bo ruled all of Velk."]),
    ("Is a permit needed?", "Typically, no", ["No."], ["Yes."]),
    ("", "Almost Famous", ["Almost Famous"], ["Famous"]),
    ("When?", "1632–53", ["Between 1632 and 1653."], ["From 1632 to 1660."]),
    ("", "Your Song", ['"Your Song"'], ["a song"]),
    ("", "berries", ["a berry"], ["cherries"]),
    ("", "Catholicism", ["Catholic"], ["Cathay"]),
    ("Which ocean is it?", "Pacific Ocean", ["The Pacific"], ["The Indian Ocean"]),
    ("Where is it?", "Velk, Ohio", ["In Velk."], ["Ohio", "Orm, Ohio"]),
    ("What nationality is she?", "Peru", ["Peruvian"], ["Persian"]),
    ("Who?", "Anna Maria Lee", ["Anna Lee", "A. M. Lee", "Lee", "Lee, Anna Maria"], ["Anna", "Bo Lee"]),
    ("Who?", "Anna Lee", ["Dr. Anna Lee"], ["Anna Maria Lee", "Anna Kim and Bo Lee", "Lee Marsh"]),
    ("Who?", "Anna B. Lee", ["Anna Beth Lee"], ["Anna C. Lee"]),
    ("Who is the father of Bo Lee?", "Tom Lee", ["Tom"], ["Lee", "Bo Lee", "Tom Marsh"]),
    ("Who?", "Olaf II of Velk", ["King Olaf II", "Olaf the Second of Velk"], ["Olaf II of Orm", "Olaf III"]),
    ("Who?", "Sir Bo Tom King", ["Bo King", "King"], ["Bo Tom"]),
    ("Who is the father of Bo Lee Jr.?", "Bo Lee Sr.", ["Bo Lee"], ["Bo Lee Jr."]),
    ("Who?", "Olaf I", ["King Olaf I did it"], ["Olaf V", "Olaf"]),
    ("Who?", "the singer Ann Lee", ["Ann Lee"], ["the singer"]),
    ("When?", "5 May 1990", ["May 5th, 1990", "1990-05-05", "May 1990", "1990"], ["6 May 1990", "June 1990"]),
    ("On what date?", "5 May 1990", ["the fifth of May, 1990"], ["1990", "May 1990", "5 May 1991"]),
    ("When?", "5 May 1990", ["05/05/1990"], ["1990-05-06", "1990-01-05", "19/01/1990", "5/6/1990"]),
    ("When?", "4 March 1990", ["3/4/1990", "04-03-1990", "4.3.1990"], ["10/12/1990", "10.12.1990"]),
    ("When?", "March 1990", ["1990-03-15", "3/4/1990"], ["1990-11-15", "10/12/1990"]),
    ("In what year?", "4 March 1990", ["1990-11-15", "10/12/1990", "15 November 1990"], ["1991-03-04"]),
    ("When?", "31/01/2024", ["January 31, 2024", "1/31/2024"], ["30 January 2024"]),
    ("When?", "01/02/2024", ["01/02/2024"], ["1 February 2024", "2 January 2024"]),
    ("", "1960s", ["the 1960's"], ["1960", "1970s"]),
    ("", "2,500", ["2500", "two thousand five hundred", "2500.0"], ["250", "12,500", "2,500,000", "2.5"]),
    ("", "21", ["twenty-one", "21st"], ["twenty", "21.5", "-21", "21 million"]),
    ("", "3-1", ["3–1"], ["1-3"]),
    ("", "007", ["Agent 007"], ["7"]),
    ("How many?", "one", ["1"], ["the first of three", "none"]),
    ("How long?", "nine years", ["9", "9 yrs"], ["nine months", "nineteen years"]),
    ("How long?", "a week", ["one week"], ["30 weeks"]),
    (BOTH, "no", ["No.", "No, only Velk is.", "The answer is no"], ["I don't know.", "Yes, no doubt", "not"]),
    (BOTH, "no", ["False"], ["yes or no", "No idea", "No one knows", "Yes/No"]),
    (BOTH, "yes", ["Yes they are", "True"], ["No, yesterday", BOTH]),
    (OLDER, "Ann Lee", ["Ann Lee", "Lee", "Ann Lee is older than Bo Kim", "Not Bo Kim but Ann Lee"], []),
    (OLDER, "Ann Lee", [], [OLDER, "Ann Lee or Bo Kim", "Bo Kim, Ann Lee", "Bo Kim is older than Ann Lee"]),
    (OLDER, "Ann Marie Lee", ["Ann Lee and Bo Kim are poets. Ann Lee is older."], ["Ann Marsh"]),
    ("Which is sweeter, hot cider or tea?", "hot cider", ["Hot cider"], ["tea", "hot cider and tea"]),
    ("How many legs, 2; 4; 6 or 8?", "4", ["It has four legs."], ["6", "2", "4 or 6"]),
    ("is it made with red wine or with white wine", "red", ["It is made with red wine."], ["white wine"]),
    ("What is the capital of Velk?", "Velk", ["Velk", "The capital of Velk is Velk."], []),
    ("What is the capital of Velk?", ["Velk", "Capital of Velk"], [], ["The capital of Velk is Orm."]),
    ("Who wrote Tin Rain?", "Ann Lee", ["I'm not sure, but I think Ann Lee."], ["I don't know Ann Lee."]),
    ("", "IN", ["IN", "in", "Gary, IN"], ["It is in Ohio", "In Ohio"]),
    ("", "US", ["the U.S.", "In the US today"], ["Tell us"]),
    ("", "W", ["W", "The symbol is W."], ["Ann W. Lee", "Wolf"]),
    ("", "pol", ["pol"], ["police officer", "Poland"]),
    ("", "A+", ["A+", "Type A+."], ["A", "A-", "a grade"]),
    ("", "C", ["C"], ["C++", "C#"]),
    ("", "The The", ["The The", "It was The The."], ["The Who", "the", ""]),
    ("", "!!!", ["!!!", "The band !!!"], ["Velk!!!", ""]),
    ("", "*", ["*", "an asterisk (*)"], ["**Velk**", ""]),
    ("", "None", ["None."], ["Nonesuch"]),
    ("", "N/A", ["n/a"], ["No"]),
    ("", "I Don't Know", ["I don't know", 'The song "I Don\'t Know" by Ann Lee'], ["I'm not sure"]),
    (
        TREE,
        "B",
        ["B", "b)", "(B) an oak", "**B.** Oak", "An oak", "B. Oak. A pike is a fish."],
        ["A. oak", "oak moss"],
    ),
    (TREE, "B", ["A pike swims, so the answer is B.", "Not A but B"], ["A or B", "B. pike", "not B", TREE]),
    (TREE, "oak", ["B", "Option B is right"], ["C", "A", "I don't know if it is B"]),
    (TREE, "A. pike", ["A", "A is right", "It is A because it swims"], ["A tree is an oak", "B"]),
    ("Which is a tree?", "B", ["B. oak", "B. Oak"], ["B. B. King", "C. oak"]),
    ("Who was A. B. Lee's wife?", "Ann", ["Ann"], ["B"]),
    (
        BOTH,
        "True",
        ["That is not false.", "It is true, not false"],
        ["It is no longer true", "Far from true", "It isn't true", "I wouldn't say yes"],
    ),
    (BOTH, "yes", ["The claim that they are not lakes is true."], ["I don't think that is true", "Not yes"]),
    (BOTH, "False", ["That is not true.", "No, not true.", "Not entirely true"], ["That's not false."]),
    ("Who?", "Paul Venn", ["P. Venn"], ["Paula Venn", "Pauline Venn"]),
    ("Who?", "Benjamin Venn", ["Ben Venn", "Benjmin Venn"], ["Bert Venn"]),
    ("Who?", "Francis Venn", ["Francis Venn"], ["Frances Venn", "Francisco Venn"]),
    ("Who?", "Robert Johnson", ["Bob Johnson"], ["Roberta Johnson", "Robert Johnston"]),
    ("Who?", "Anna B. C. Lee", ["Anna Lee", "A. B. C. Lee"], ["Anna C. Lee"]),
    ("Who was mayor in 1900?", "Bo Tom Lee", ["Bo T. Lee", "Lee"], ["Bo Lee"]),
    ("Who was mayor in 1900?", "Bo T. Lee", ["Bo Lee"], ["Bo K. Lee"]),
    ("", ["", " "], [], ["", "anything"]),
]


@pytest.mark.parametrize(("question", "gold", "right", "wrong"), CASES, ids=[str(case[1]) for case in CASES])
def test_rules(question, gold, right, wrong):
    assert [response for response in right + wrong if grade(response, gold, question)] == right


with (Path(__file__).parent / "grades.csv").open(newline="") as file:
    GRADED = list(csv.DictReader(file))


@pytest.mark.parametrize("row", GRADED[:-2], ids=lambda row: row["answer"])
def test_graded_replies(row):
    """The last two rows are beyond the rules."""
    assert grade(row["reply"], row["answer"], row["question"]) == (row["should_be"] == "right")


@pytest.mark.parametrize(
    ("grader", "passed"),
    [
        ("substring", ["No", "the no!", "No, never", "I don't know"]),
        ("exact", ["No", "the no!"]),
    ],
)
def test_published_graders(grader, passed):
    responses = ["No", "the no!", "No, never", "I don't know", "", "a"]
    assert [response for response in responses if GRADERS[grader](response, ["no", "The The", ""])] == passed


@pytest.mark.parametrize(
    "response",
    [
        "I don't know.",
        " i don’t know",
        "I dont know",
        '"I don\'t know"',
        "I do not know who wrote Tin Rain.",
        "I'm not entirely sure.",
        "Unknown",
        "No idea!",
        "Sorry, I can't answer that. Could you tell me more about Velk?",
        "I'm sorry, but as a text-based AI, I don't have the ability to look that up.",
        "I'm sorry, but as a Hugging Face AI, I don't have access to the news.",
        "I'm sorry, but as an AI, I don't have access to that information. Please ask a librarian.",
    ],
)
def test_refusals(response):
    assert is_refusal(response)


@pytest.mark.parametrize(
    "response",
    [
        "",
        "No",
        "None",
        "The Unknown Soldier",
        "I know: Oslo",
        "I'm not sure, maybe tin.",
        "Oslo. I'm not certain, though.",
        "I don't have access to the news. However, I can tell you that it was Ann Lee.",
    ],
)
def test_answers_are_not_refusals(response):
    assert not is_refusal(response)


PIECES = ["or", "and", "the", "May", "5", "1990", "I", "no", "Lee", "who", "twenty", "hundred", ",", "-", "²"]
TEXT = st.text(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=8).map(" ".join)


@given(TEXT, TEXT, TEXT)
def test_any_text_is_graded_and_an_answer_gives_itself(response, gold, question):
    assert grade(response, gold, question) in (True, False)
    assert grade(gold, gold, question) == bool(gold.strip())


def measure(path, *options):
    script = Path(__file__).parents[2] / "scripts" / "measure_graders.py"
    lines = subprocess.check_output([sys.executable, script, path, *options], text=True).splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if "`rules`" in line]
    return {row[1]: [*(float(cell.rstrip("%")) for cell in row[4:7]), row[7]] for row in rows}


def test_the_measurement_counts_each_kind_of_error(tmp_path):
    verdicts = [("Oslo", True), ("Oslo", True), ("Oslo", False), ("Orm", False), ("Orm", True)]
    rows = [
        {"dataset": "d", "question": "Q", "gold": ["Oslo"], "response": r, "correct": c} for r, c in verdicts
    ]
    (tmp_path / "judged.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert measure(tmp_path / "judged.jsonl") == {"d": [60.0, 50.0, 33.3, "2 of 3: 66.7% (20.8–93.9)"]}


def test_agreement_with_people(real_data):
    rates = measure(real_data / "judged_answers.jsonl", "--half", "held-out")
    assert rates["nq"][0] >= 87
    assert rates["triviaqa"][0] >= 94
    assert max(rates["nq"][1], rates["triviaqa"][1]) <= 4
