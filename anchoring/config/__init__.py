"""Validated settings. Nothing past the entry point sees a Hydra or OmegaConf object."""

from anchoring.config.base import flatten, parse
from anchoring.config.dataset import Columns, DatasetConfig
from anchoring.config.helpers import NliConfig, ReaderConfig
from anchoring.config.launcher import LauncherConfig
from anchoring.config.method import LayersConfig, Mode, ProbeConfig, Site, Token
from anchoring.config.model import ModelConfig
from anchoring.config.prompt import PromptConfig
from anchoring.config.run import Config, Device
from anchoring.config.views import PlotConfig, WandbConfig

__all__ = [
    "Columns",
    "Config",
    "DatasetConfig",
    "Device",
    "LauncherConfig",
    "LayersConfig",
    "Mode",
    "ModelConfig",
    "NliConfig",
    "PlotConfig",
    "ProbeConfig",
    "PromptConfig",
    "ReaderConfig",
    "Site",
    "Token",
    "WandbConfig",
    "flatten",
    "parse",
]
