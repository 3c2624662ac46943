"""Progress bars move while a shard is computed, and count it whole only when it is saved."""

from itertools import pairwise

import pytest
import torch

from anchoring import progress
from anchoring.config import Config, ModelConfig
from anchoring.lm.engine.decoder import Decoder
from anchoring.lm.engine.generation import generate
from anchoring.lm.engine.layout import Row
from anchoring.lm.loading.checkpoint import Checkpoint
from anchoring.lm.loading.hub import resolve_commit
from anchoring.pipeline.workspace import Workspace
from tests.tiny import save_tiny, tiny_model

ROWS = [Row((0, 5, 10 + row, 7, 8), (4,)) for row in range(40)]
WORK = {
    "read": lambda decoder, rows: decoder.read(rows, "mlp"),
    "generate": lambda decoder, rows: generate(decoder, rows, 4, lambda ids: False),
}


class Model:
    identity = "tiny"


@pytest.mark.parametrize("stage", WORK)
def test_a_bar_moves_inside_one_shard(tmp_path, stage):
    decoder, told = Decoder(tiny_model()), []

    def compute(rows):
        WORK[stage](decoder, rows)
        assert told[-1] == len(ROWS) - 1
        return {}

    workspace = Workspace(Config(cache_dir=str(tmp_path)), Model(), lambda _, done, total: told.append(done))
    list(workspace.fill(stage, workspace.shards(stage, [], ROWS, compute)))
    assert (told[0], told[-1]) == (0, len(ROWS))
    assert all(0 < later - earlier <= len(ROWS) / 4 for earlier, later in pairwise(told))


def test_a_model_that_loads_inside_a_stage_does_not_move_its_bar(tmp_path):
    model = ModelConfig(id=str(save_tiny(tmp_path)))
    checkpoint = Checkpoint(model, resolve_commit(model), torch.device("cpu"), "float32")
    shares = []
    with progress.listening(shares.append):
        assert checkpoint.decoder
    assert set(shares) == {0}
