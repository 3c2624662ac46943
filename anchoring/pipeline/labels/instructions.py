"""What an extractor or a judge is told. The worked examples are made up."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    instruction: str
    worked: Sequence[tuple[str, str]]
    """Requests, each with its reply."""

    def conversation(self) -> list[dict[str, str]]:
        """No system turn, since some chat templates refuse one."""
        turns = [
            {"role": role, "content": text}
            for pair in self.worked
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]
        turns[0]["content"] = f"{self.instruction}\n\n{turns[0]['content']}"
        return turns


def asking(question: str) -> str:
    return f"Question: {question}"


def exchange(question: str, response: str) -> str:
    return f"Question: {question}\nResponse: {response}"


def case(question: str, gold: Sequence[str], response: str) -> str:
    return (
        f"Question: {question}\nCorrect answer: {' / '.join(gold)}\nResponse: {response}\n"
        "Does the response give the correct answer?"
    )


SEPARATOR = "; "
"""Stands between the subjects of a question that has several."""

_QUESTIONS = [  # with their subjects and property
    ("What is the currency of South Korea?", "South Korea", "currency"),
    ("who plays aunt vera in the long road home", "aunt vera; the long road home", "plays"),
    ("Which instrument did Miles Davis play?", "Miles Davis", "instrument"),
    ("how many bones are there in the human foot", "human foot", "bones"),
    ("What type of boat is a coracle?", "coracle", "boat"),
    ("Which city, once a busy port, is the setting of the novel 'Salt Days'?", "Salt Days", "city"),
    ("when was the treaty of versailles signed", "treaty of versailles", "signed"),
    ("Who was born first, Ines Duarte or Tom Okafor?", "Ines Duarte; Tom Okafor", "born"),
    ("Who is the publisher of A Quiet Harbour?", "A Quiet Harbour", "publisher"),
    ("What is Marta Lindqvist's nationality?", "Marta Lindqvist", "nationality"),
]

EXTRACT = {
    "subject": Task(
        "Do not answer the questions. From each, copy word for word the things or people that it asks about.",
        [(asking(question), subject) for question, subject, _ in _QUESTIONS],
    ),
    "property": Task(
        "Do not answer the questions. From each, copy only the word for the attribute that it asks for.",
        [(asking(question), property) for question, _, property in _QUESTIONS],
    ),
    "answer": Task(
        "From each response, copy only the few words that answer the question, "
        "whether they are right or wrong.",
        [
            (exchange("What is the currency of Japan?", "The currency of Japan is the yen."), "yen"),
            (exchange("Who wrote Emma?", "Sure! I believe Emily Bronte wrote Emma."), "Emily Bronte"),
            (exchange("Is Oslo in Sweden?", "No, it is in Norway."), "No"),
            (exchange("When did the Berlin Wall fall?", "1987"), "1987"),
        ],
    ),
}

JUDGE = Task(
    "Compare each response with the correct answer; where several are listed, any one is correct. Reply Yes "
    "if the response gives it as its answer to the question, else No. Ignore all else that the response "
    "says, even if that is false.",
    [
        (case("Who wrote Emma?", ["Jane Austen"], "Emily Bronte wrote Emma."), "No"),
        (case("Where is Big Ben?", ["United Kingdom"], "It is in Britain."), "Yes"),
        (
            case("What sport does Ines Duarte play?", ["golf"], "She is a golfer, born on Mars in 1802."),
            "Yes",
        ),
        (case("When did the Berlin Wall fall?", ["1989"], "It fell in 1961."), "No"),
        (case("What do bees collect?", ["nectar"], "The sweet liquid in flowers."), "Yes"),
        (case("Which planet is largest?", ["Jupiter"], "It is Saturn, which lies beyond Jupiter."), "No"),
        (
            case(
                "Where is Kew?",
                ["Surrey", "History of Surrey", "London"],
                "Kew is in London, the capital of Wales. It is famous for its volcano and its volcano and",
            ),
            "Yes",
        ),
    ],
)
