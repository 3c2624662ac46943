"""The settings that saved probes were fitted under."""

from dataclasses import replace
from typing import Any

from anchoring.config import Config, parse
from anchoring.config.prompt import saved_prompt


def saved_config(values: dict[str, Any]) -> Config:
    """The config of a saved job or detector. One of method version 1 keeps its prompt and its span rule."""
    config = replace(parse(Config, values), prompt=saved_prompt(values["prompt"]))
    if config.prompt.is_legacy and config.spans == "rules":
        return replace(config, spans="content_words")
    return config
