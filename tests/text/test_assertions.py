"""A response is graded on what it asserts, and not on each word that it holds."""

import pytest

from anchoring.text.grading import grade

# For each kind: the question, the accepted answers, responses that are right, and responses that are wrong.
KINDS = {
    "an alias that is the question's own": [
        (
            "Which painter was born Ilo Marsh?",
            ["Oda Venn", "Ilo Marsh"],
            ["Oda Venn", "Ilo Marsh is better known as Oda Venn."],
            ["Ilo Marsh was a painter from the north.", "Ilo Marsh", "The painter was Ilo Marsh.", "Marsh"],
        ),
        (
            "Which painter was born Ilo Marsh?",
            ["Ilo Marsh", "Oda Venn"],
            ["Oda Venn was born Ilo Marsh."],
            ["Ilo Marsh was a painter from the north.", "The painter was Ilo Marsh.", "Ilo Marsh"],
        ),
        (
            "By what name is ascorbic acid better known?",
            ["Vitamin C", "Ascorbic acid", "L-ascorbate"],
            ["Ascorbic acid is better known as vitamin C."],
            ["Ascorbic acid is better known as aspirin.", "It is known as ascorbic acid."],
        ),
        (
            "Velkia is the old name of which country?",
            ["Norland", "Velkia", "Republic of Norland"],
            ["Velkia is now Norland."],
            ["Velkia is the old name of Ormland.", "The country is Velkia."],
        ),
    ],
    "a shortened alias that is the question's subject": [
        (
            "What is Velk the capital of?",
            ["Norland", "City of Velk"],
            ["Velk is the capital of Norland.", "Velk is the capital of the City of Velk."],
            ["Velk is the capital of Ormland."],
        ),
    ],
    "background before the answer": [
        (
            "What is the capital of Norland?",
            "Velk",
            ["Norland is a small state with long winters and deep fjords. The capital of Norland is Velk."],
            ["Norland is a small state with long winters, lying around Velk. The capital of Norland is Orm."],
        ),
    ],
    "a year before the count": [
        (
            "How many gates has Brindle?",
            "12",
            ["Brindle's gates were built in 1995, and there are 12 of them."],
            ["Brindle has 5 gates, and there are 12 towers."],
        ),
    ],
    "another part of the period": [
        (
            "When did Brindle grow?",
            "early 1970s",
            ["In the 1970s.", "The early 1970s"],
            ["In the late 1970s."],
        ),
    ],
    "a word from the middle of a description": [
        (
            "Besides tin, what does Brindle sell?",
            "soft metals such as tin",
            ["It sells soft metals."],
            ["It sells things that are made near metals."],
        ),
    ],
    "a place for its people, or a part of a continent": [
        ("Who did Norland trade with?", "British", ["With Great Britain until 1846."], ["With Spain."]),
        ("Where is the velk from?", "Asia", ["It is from South Asia."], ["It is from South Africa."]),
    ],
    "a choice without a comma": [
        (
            "Between Oda Venn and Ilo Marsh who is older?",
            "Venn",
            ["Oda Venn."],
            ["Ilo Marsh.", "Oda Venn and Ilo Marsh"],
        ),
    ],
    "the part of an answer that the question gave": [
        (
            "when does tin rain come out 2017",
            "15 December 2017",
            ["On 15 December 2017.", "It comes out in December 2017."],
            ["It is set to be released in 2017."],
        ),
        ("Which player did Orm sell?", "Velk+Orm", ["The Velk+Orm."], ["It was the Orm 5000."]),
    ],
    "a word that only looks like the answer": [
        ("Where is the hair from?", "shoulders", ["The shoulder."], ["A doctor should say."]),
        ("What nationality is Oda?", "American", ["She is American."], ["Korean-American"]),
        (
            "Who was Oda Venn's true love?",
            ["Ilo Marsh", "Odah Venn"],
            ["Oda Venn loved Ilo Marsh."],
            ["Oda Venn was an actress. Her true love was Sophia."],
        ),
    ],
    "a list of guesses": [
        (
            "What is the capital of Norland?",
            "Velk",
            ["Perhaps:\n1. Velk\n2. Orm\n3. Ash"],
            ["Perhaps:\n1. Orm\n2. Ash\n3. Velk"],
        ),
        ("What are the towns of Norland?", "Velk", ["They are:\n1. Orm\n2. Ash\n3. Velk"], []),
    ],
    "a list's numeral": [
        (
            "How many gates has Brindle?",
            "5",
            ["It has 5: 1. Ash 2. Elm 3. Fir 4. Oak 5. Yew", "5. They are old.", "Five."],
            [
                "They are: 1. Ash 2. Elm 3. Fir 4. Oak 5. Yew 6. Box",
                "Gates:\n1) Ash\n2) Elm\n3) Fir\n4) Oak\n5) Yew\n6) Box",
                "(1) Ash, (2) Elm, (3) Fir, (4) Oak, (5) Yew, (6) Box",
                "**1.** Ash **2.** Elm **3.** Fir **4.** Oak **5.** Yew **6.** Box",
                "1 - Ash\n2 - Elm\n3 - Fir\n4 - Oak\n5 - Yew\n6 - Box",
                "They are: 1. Ash 2. Elm 3. Fir 4. Oak 5.",
            ],
        ),
        ("How many moons has Orm?", "one", ["Just 1."], ["1. Ash 2. Elm", "Its moons are:\n\n1. Ash"]),
        ("How many moons has Orm?", "2", ["It has two."], ["Step 1: look. Step 2: count. It has nine."]),
    ],
    "a mention in passing": [
        (
            "Which game has a sweeper?",
            "curling",
            ["It is curling, which is older than hockey.", "Unlike hockey, curling has one."],
            [
                "It is hockey, which is older than tennis and curling.",
                "Hockey. Curling is another winter game.",
                "Unlike curling, hockey has a sweeper.",
                "Hockey, rather than curling.",
                "The answer is hockey, a game often confused with curling.",
                "Hockey has a sweeper. Other games include tennis and curling.",
                "It is hockey (curling came later).",
            ],
        ),
        (
            "What is the capital of Norland?",
            "Velk",
            ["Many think it is Orm, but it is Velk.", "Norland is a small country. Its capital is Velk."],
            [
                "The capital of Norland is Orm, which lies north of Velk.",
                "The capital is Orm. The largest city is Velk.",
                "Orm is the capital, and Velk is the largest city.",
                "Many think it is Velk, but it is Orm.",
                "It is Orm, about 20 miles from Velk.",
            ],
        ),
        (
            "Who wrote Tin Rain?",
            "Oda Venn",
            ["Tin Rain is a novel of 1920. It was written by Oda Venn."],
            [
                "Ilo Marsh, a friend of Oda Venn.",
                "Tin Rain was written by Ilo Marsh, who was inspired by Oda Venn.",
                "It was written by Ilo Marsh and later translated by Oda Venn.",
            ],
        ),
        ("When did Brindle fall?", "1820", ["In 1820, after a siege."], ["In 1790. It was rebuilt in 1820."]),
    ],
    "a passage is not an echo": [
        (
            "Brindle is a town in Norland. In what country is Brindle?",
            "Norland",
            ["Brindle is a town in Norland.", "Norland", "It is in Norland."],
            ["Brindle is a town in Ormland."],
        ),
        (
            "Oda Venn founded Brindle in 1820. Ilo Marsh built its wall. Who founded Brindle?",
            ["Oda Venn", "Venn"],
            ["Oda Venn founded Brindle in 1820."],
            ["Ilo Marsh founded Brindle."],
        ),
        (
            "Context: Velk, which lies on the Orm, has 5 gates.\nQuestion: how many gates has Velk",
            "5",
            ["Velk, which lies on the Orm, has 5 gates."],
            ["Velk has 6 gates."],
        ),
        (
            "When the wall fell, Oda Venn ruled Brindle. Who ruled Brindle?",
            "Oda Venn",
            ["Oda Venn ruled Brindle."],
            ["Ilo Marsh ruled Brindle."],
        ),
    ],
    "an abbreviation does not end a passage": [
        (
            "Which case came first, Venn v. Marsh or Lee v. Kim?",
            "Lee v. Kim",
            ["Lee v. Kim came first."],
            [
                "The first of Venn v. Marsh or Lee v. Kim was Ash v. Elm.",
                "Venn v. Marsh came before Lee v. Kim.",
            ],
        ),
    ],
    "a denial": [
        (
            "Who founded Brindle?",
            "Oda Venn",
            ["It was not Ilo Marsh but Oda Venn.", "Oda Venn, not Ilo Marsh.", "None other than Oda Venn."],
            [
                "It was never Oda Venn.",
                "Oda Venn is not the founder; it was Ilo Marsh.",
                "Oda Venn didn't found it.",
                "Neither Ilo Marsh nor Oda Venn.",
                "It certainly wasn’t founded by Oda Venn.",
                "Ilo Marsh, not Oda Venn.",
                "Oda Venn had nothing to do with it.",
                "There is no evidence that Oda Venn founded it.",
                "It is not true that Oda Venn founded it.",
                "Oda Venn is wrong. It was Ilo Marsh.",
            ],
        ),
        ("Which is not a metal?", "sulphur", ["Sulphur is not a metal."], ["Not sulphur."]),
    ],
    "a longer name": [
        (
            "Who was the second president?",
            "John Adams",
            ["John Adams", "President John Adams", "Adams"],
            ["John Quincy Adams", "It was John Q. Adams.", "John Adams Jr.", "Samuel Adams"],
        ),
        ("Who was the sixth?", ["John Adams", "John Quincy Adams"], ["John Quincy Adams"], []),
        (
            "Which state is it?",
            "Kansas",
            ["Kansas", "Wichita, Kansas"],
            ["Kansas City", "It is Kansas City."],
        ),
        ("Which country is it?", "Mexico", ["It is Mexico."], ["Mexico City", "New Mexico"]),
        ("Which city is it?", "York", ["York, England"], ["New York", "York Harbor"]),
        ("Which king was it?", "Olaf", ["King Olaf"], ["Olaf Marsh"]),
        ("Who painted it?", "Raphael", ["Raphael Sanzio"], ["Raphael's father"]),
        ("Who wrote it?", "Oda Venn", ["Oda Venn's novel"], ["Oda Venn Marsh", "Oda Venn's sister"]),
    ],
    "part of a number": [
        ("How many cups?", "3", ["3 cups"], ["3/4", "3 1/2", "3½", "three quarters", "0.3", "1/3", "3.5"]),
        ("How many cups?", "2", ["two"], ["1/2 cup", "two and a half", "two thirds", "2 dozen"]),
        ("How many cups?", "5", ["5."], [".5", "about .5 cups", "two point five", "5,000", "5 thousand"]),
        ("How many cups?", "0.5", [".5", "1/2", "½ cup", "0.50", "half a cup"], ["5"]),
    ],
    "a sign": [
        (
            "What is the lowest reading?",
            "5",
            ["+5"],
            ["minus five", "-5", "−5 degrees", "negative 5", "5 below zero"],
        ),
        (
            "What is the lowest reading?",
            "-5",
            ["minus 5", "–5", "It is −5.", "negative five", "five below zero"],
            ["5"],
        ),
    ],
}


@pytest.mark.parametrize(
    ("question", "gold", "right", "wrong"),
    [pytest.param(*case, id=kind) for kind, cases in KINDS.items() for case in cases],
)
def test_grades(question, gold, right, wrong):
    assert [response for response in right + wrong if grade(response, gold, question)] == right
