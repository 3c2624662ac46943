import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

REAL_DATA = Path(os.environ.get("ANCHORING_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_collection_finish():
    """Every job ends with a search for cycles, which need not go through the imported libraries each time."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two halves of about equal time, so that `make test` always runs the same tests in the same process."""
    for item in items:
        folder = item.path.relative_to(Path(__file__).parent).parts[0]
        half = "commands" if folder in ("library", "lm", "plugins", "release", "store", "sweep") else "parts"
        item.add_marker(pytest.mark.xdist_group(half))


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
    from anchoring.lm.loading.checkpoint import Checkpoint
    from anchoring.lm.loading.hub import resolve_commit

    return Checkpoint(ModelConfig(), resolve_commit(ModelConfig()), torch.device("cpu"), "float32")


@pytest.fixture(scope="session")
def default_decoder(default_checkpoint):
    return default_checkpoint.decoder


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    from tests.lab import Lab
    from tests.tiny import save_tiny, write_questions

    root = tmp_path_factory.mktemp("lab")
    write_questions(root / "questions.jsonl", save_tiny(root / "model"))
    return Lab(root)


@pytest.fixture(scope="session")
def every_study(lab):
    from tests.lab import EVERY_STUDY

    return lab.run("name=every", *EVERY_STUDY)


class OwnPlugins:
    """Takes the process back to before a test imported or registered its own plug-ins."""

    def imported(self):
        from anchoring.plugins import registry

        return [module for module in registry._by_module if not module.startswith("anchoring.")]

    def forget(self):
        from anchoring.plugins import registry

        for module in self.imported():
            for key in registry._by_module.pop(module):
                registry._active.pop(key, None)
            if not module.startswith("test"):
                sys.modules.pop(module, None)


@pytest.fixture
def own_plugins(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield OwnPlugins()
    OwnPlugins().forget()
