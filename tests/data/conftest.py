from pathlib import Path

import pytest
from omegaconf import OmegaConf

from anchoring.config import DatasetConfig, parse

PRESETS = Path(__file__).parents[2] / "conf" / "dataset"


@pytest.fixture
def preset():
    """The settings of `dataset=NAME` with overrides."""

    def preset(name, **overrides):
        return parse(
            DatasetConfig, OmegaConf.to_container(OmegaConf.load(PRESETS / f"{name}.yaml")) | overrides
        )

    return preset


@pytest.fixture
def save(tmp_path):
    def save(content, name="mine.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
