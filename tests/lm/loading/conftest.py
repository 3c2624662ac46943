import pytest
import torch

from anchoring.config import ModelConfig
from anchoring.lm.loading import hub
from anchoring.lm.loading.checkpoint import Checkpoint


@pytest.fixture
def checkpoint():
    def make(id, device="cpu", dtype="float32", **settings):
        model = ModelConfig(id=str(id), **settings)
        return Checkpoint(model, hub.resolve_commit(model), torch.device(device), dtype)

    return make
