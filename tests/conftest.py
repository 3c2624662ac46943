import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

REAL_DATA = Path(os.environ.get("ANCHORING_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def real_data():
    """A folder of real benchmark rows, which the repository does not ship."""
    if not REAL_DATA.is_dir():
        pytest.skip("no real benchmark rows: set ANCHORING_TEST_DATA to a folder of them")
    return REAL_DATA


@pytest.fixture(scope="session")
def default_checkpoint():
    import torch

    from anchoring.config import ModelConfig
    from anchoring.lm.hub import resolve_commit
    from anchoring.lm.loading import Checkpoint

    return Checkpoint(ModelConfig(), resolve_commit(ModelConfig()), torch.device("cpu"), "float32")


@pytest.fixture(scope="session")
def default_decoder(default_checkpoint):
    return default_checkpoint.decoder
