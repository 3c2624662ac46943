import os
import subprocess
import sys
import threading
from collections import OrderedDict, namedtuple
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch

from anchoring.errors import UserError
from anchoring.lm.engine.edits import AddVector, HeadGates, Knockout, Reweight
from anchoring.lm.engine.layout import Row
from anchoring.store.keys import value_key


def test_edits_that_print_alike_have_different_keys():
    first, second = torch.zeros(4096), torch.zeros(4096)
    second[2000] = 1
    edits = [AddVector("mlp", 1, vector) for vector in (first, second)]
    assert repr(edits[0]) == repr(edits[1])
    assert edits[0].key != edits[1].key
    assert edits[0].key == AddVector("mlp", 1, first.clone().requires_grad_()).key
    assert Knockout(range(4), heads=[(1, 2)]).key != Knockout(range(4), heads=[(1, 3)]).key
    assert Knockout(range(4), heads=[(1, 2), (0, 1)]).key == Knockout(range(4), heads={(0, 1), (1, 2)}).key


def distinct_values():
    ones, loop = torch.ones(2, 2), []
    loop.append(loop)
    torch.manual_seed(0)
    return [
        *(None, 1, 1.0, True, "1", b"1", 1j, (1,), [1], {1}, {1: 1}, {"1": 1}, ((1,),), ["tuple", 1], loop),
        *(
            range(2),
            range(3),
            slice(2),
            slice(2, None),
            Path("a"),
            Path("b"),
            OrderedDict(a=1),
            OrderedDict(a=2),
        ),
        *(
            ones,
            ones.flatten(),
            ones.bfloat16(),
            ones.bool(),
            ones[0, 0],
            ones[:0],
            torch.float16,
            torch.int8,
        ),
        *(np.ones(4), np.ones((2, 2)), np.ones(4).view(np.int64), np.float32(1), np.array(["a", 1], object)),
        *(
            Row((1, 2), (1,)),
            Row((1, 2), (1,), (0,)),
            Row((1, 2), (1,), (), ()),
            HeadGates(ones),
            Reweight(ones),
        ),
        *(
            torch.nn.Linear(2, 2),
            torch.nn.Linear(2, 2),
            torch.relu,
            torch.tanh,
            np.exp,
            ones.add,
            (2 * ones).add,
        ),
        *(lambda x: x + 1, lambda x: x + 2, partial(max, 1), partial(max, 2), namedtuple("Pair", "a")(1)),
    ]


def test_different_values_have_different_keys_and_equal_ones_the_same():
    keys = list(map(value_key, distinct_values()))
    assert len(set(keys)) == len(keys)
    assert keys == list(map(value_key, distinct_values()))
    grid = torch.arange(6.0).view(2, 3)
    assert value_key(grid.T) == value_key(grid.T.contiguous())


CELL = """
import logging
from dataclasses import dataclass, field
from functools import cached_property
import torch
from anchoring.lm.engine.edits import Edit

logger = logging.getLogger("mine")
STRENGTH = 2.0
layer = "a loop variable"

def helper(values, power=1):
    return values ** power

class Base(Edit):
    shift = 0.5

    @torch.no_grad()
    def write(self, layer, site, values, tokens):
        logger.debug("writing")
        return super().write(layer, site, helper(values) * STRENGTH + self.unit + tools.bias(), tokens)

@dataclass
class Mine(Base):
    layer: int = 3
    names: set = field(default_factory=lambda: {"a", "b", "c"})

    @cached_property
    def unit(self):
        return torch.ones(3) * self.layer

class Plain(Mine):
    __slots__ = ("size",)

    def __init__(self):
        super().__init__()
        self.size = 7

edit = Plain()
"""


def from_cell(source, bias="def bias(): return 0"):
    """As in a notebook, the code is in no file."""
    tools = ModuleType("my_tools")
    exec(bias, vars(tools))
    exec(source, names := {"__name__": "__main__", "tools": tools})
    return names["edit"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("* STRENGTH", "/ STRENGTH"),
        ("STRENGTH = 2.0", "STRENGTH = 3.0"),
        ("values ** power", "values * power"),
        ("power=1", "power=2"),
        ("shift = 0.5", "shift = 0.6"),
        ("ones(3)", "zeros(3)"),
        ("edit = Plain()", "edit = Plain(); edit.size = 8"),
        ("edit = Plain()", "edit = Plain(); edit.extra = 1"),
    ],
)
def test_editing_a_users_class_changes_its_key(old, new):
    assert from_cell(CELL.replace(old, new)).key != from_cell(CELL).key


def test_an_attribute_that_is_not_saved_still_counts():
    class Forgets:
        def __getstate__(self):
            return {}

    first, second = Forgets(), Forgets()
    first.vector, second.vector = torch.ones(2), torch.zeros(2)
    assert value_key(first) != value_key(second)


def test_editing_a_users_other_module_changes_the_key():
    assert from_cell(CELL, "def bias(): return 1").key != from_cell(CELL).key


def test_comments_other_globals_and_use_leave_the_key_alone():
    edit = from_cell("# A comment\n\n" + CELL.replace("a loop variable", "another"))
    assert edit.unit.sum() == 9
    assert edit.key == from_cell(CELL).key


def test_a_key_is_the_same_in_every_process():
    code = (
        "from anchoring.store.keys import value_key\n"
        "class Mine:\n"
        "    def has(self, name): return name in {'a', 'b', 'c', 'd'}\n"
        "print(value_key([Mine(), set('abcdefg')]))"
    )
    root = Path(__file__).parents[2]
    keys = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, cwd=root
        )
        for seed in "12"
    }
    assert len(keys) == 1


@pytest.mark.parametrize(
    "value",
    [
        threading.Lock(),
        iter(x for x in "a"),
        object(),
        torch.ones(2, device="meta"),
        torch.eye(2).to_sparse(),
    ],
)
def test_a_value_that_cannot_be_read_is_refused(value):
    with pytest.raises(UserError, match="No cache key"):
        value_key({"nested": [value]})
