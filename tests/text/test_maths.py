from concurrent.futures import ThreadPoolExecutor

import pytest

from anchoring.text.grading import grade, matching_span, rules_decide
from anchoring.text.maths import final_answer

PEARS = "Oda has 5 crates of 4 pears and eats 3 pears. How many pears are left?"
SHARE = "What share of the pie is left?"

# The question, the response, its final answer, accepted answers that it equals, and those that it does not.
CASES = [
    (
        PEARS,
        "She has 20 pears.\nShe eats 3.\nShe keeps 17.",
        "17",
        ["17", "5*4=20\n20-3=17\n#### 17"],
        ["20"],
    ),
    (PEARS, "Answer: 5 * 4 = 20.\n20 - 3 = 17.\nShe keeps **17 pears** of 20.", "17", ["17"], ["20"]),
    (PEARS, "5 * 4 = 20. The answer is 2 1/3.", "2 1/3", ["7/3"], ["21/3"]),
    (
        PEARS,
        "She has 5 * 4 = 20.\nSo 20 - 3 = 17 are left.\nThe answer is 17.",
        "17",
        ["17", "seventeen", "17.0"],
        ["20"],
    ),
    (
        PEARS,
        "She has 5*4 = <<5*4=20>>20 pears.\nShe keeps 20-3=<<20-3=17>>17 pears.\n#### 17",
        "17",
        ["17"],
        ["20"],
    ),
    (PEARS, "She has 5*4 = <<5*4=20>>20 pears.\nShe keeps 20-3=<<20-3=17>>17 pears.", "17", ["17"], ["3"]),
    (
        PEARS,
        "5 x 4 = 20, and 20 - 3 = 17. She has 17 pears in her 5 crates. Enjoy!",
        "17",
        ["17 pears"],
        ["5"],
    ),
    (PEARS, "The crates hold 20 pears. She eats 3. So 17 pears are left.", "17", ["17"], ["20", "17 crates"]),
    (PEARS, "The answer is 17. She had 5 * 4 = 20 and ate 3.", "17", ["17"], ["20", "3"]),
    (PEARS, "She had 20.\n**Final Answer:**\n**1,200** pears", "1,200", ["1200", "$1,200"], ["200", "1.2"]),
    (PEARS, "5 * 4 = 20. The answer is seventeen.", "seventeen", ["17"], ["20"]),
    (PEARS, "5 * 4 = 20. The answer is 17 or 18.", "17 or 18", [], ["17", "18"]),
    (PEARS, "Each costs $5 and all cost $20, so 20 - 3 = $17.50.", "$17.50", ["17.5"], ["17"]),
    (PEARS, "3 - 8 = -5", "-5", ["-5"], ["5"]),
    (PEARS, "3 / 20 = 0.15. The answer is 15%.", "15%", ["15", "15%", "0.15"], ["3"]),
    (PEARS, r"We get \[ 5 \cdot 4 - 3 = 17 \]", r"5 \cdot 4 - 3 = 17", ["17"], ["20"]),
    (PEARS, r"First \boxed{20}. No: $\boxed{17}$.", "17", ["17"], ["20"]),
    (SHARE, r"$\frac{1}{2}$", r"\frac{1}{2}", ["1/2", "0.5", r"\frac{2}{4}"], ["1", "2"]),
    (SHARE, r"The share left is \(\dfrac{1}{3}\).", r"\dfrac{1}{3}", ["1/3"], ["3", "0.3"]),
    (SHARE, r"\boxed{\frac{3}{4}}", r"\frac{3}{4}", ["3/4", "75%"], ["3", "4"]),
    (SHARE, r"2\sqrt{2}", r"2\sqrt{2}", [r"\sqrt{8}", "2*sqrt(2)"], ["2"]),
    ("Expand $(x+1)^2$.", "It is $1 + 2x + x^2$.", "1 + 2x + x^2", ["x^2+2x+1", "$(x+1)^2$"], ["1", "x^2+1"]),
    ("Solve x^2 = 4.", "So $x=2$ or $x=-2$.", "$x=2$ or $x=-2$", ["-2, 2"], ["2"]),
    ("Solve 2x + 1 = 7.", "2x = 6\nx = 3", "3", ["3"], ["6"]),
    (
        "Which day is 3 days after Monday?",
        r"Not Monday: \boxed{Thursday}",
        "Thursday",
        ["Thursday"],
        ["Monday"],
    ),
]


@pytest.mark.parametrize(("question", "response", "answer", "right", "wrong"), CASES)
def test_the_final_answer_is_what_is_graded_and_what_is_read(question, response, answer, right, wrong):
    span = final_answer(question, response)
    assert response[slice(*span)] == answer
    assert [matching_span(response, gold, question) for gold in right + wrong] == [span] * len(right) + [
        None
    ] * len(wrong)
    assert all(rules_decide(response, gold, question) for gold in wrong)


@pytest.mark.parametrize(
    ("question", "response"),
    [
        ("How many goals did Bo score in 1998?", "He scored 12. In 2002 he scored 3."),
        ("How much is a ticket?", "It costs $5, or $3-$4 for children."),
        ("Who wrote the 1905 paper?", "Einstein, who showed that $E=mc^2$."),
        ("How long was the war of 1914?", "The war of 1914-1918 lasted 4 years. It killed 20 million."),
        (PEARS, "5 * 4 = 20. The answer is not 17."),
        (PEARS, "17"),
        ("Is 7 prime?", "7 / 2 = 3.5, so yes."),
        ("How fast is light?", "It covers 300,000 km a second. Its symbol is $c$."),
    ],
)
def test_other_responses_have_no_final_answer(question, response):
    assert final_answer(question, response) is None


def test_an_accepted_answer_in_latex_matches_a_plain_response():
    responses = ["1/2", "The share is 0.5.", "1", "1 and 2", ""]
    assert [one for one in responses if grade(one, r"\frac{1}{2}", SHARE)] == responses[:2]


def test_formulas_are_compared_outside_the_main_thread():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(grade, r"$\frac{2}{8}$", "0.25").result()
