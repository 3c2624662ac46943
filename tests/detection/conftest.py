import json

import pytest

from tests.tiny import write_questions

SHARED = 6
"""How many of alpha's questions beta has too, in capitals."""


@pytest.fixture(scope="session")
def data_sets(lab):
    """Three files of different questions, with the tiny model's own responses as half of the gold answers."""
    path = write_questions(lab.root / "many.jsonl", lab.root / "model", n=270)
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    sets = {"alpha": rows[:90], "beta": rows[90:180], "gamma": rows[180:]}
    sets["beta"] += [row | {"question": row["question"].upper()} for row in rows[:SHARED]]
    for name, own in sets.items():
        (lab.root / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in own))
    return {name: lab.root / f"{name}.jsonl" for name in sets}
