"""Robustness: the main estimates again, with one arbitrary choice changed at a time."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from pydantic import PositiveInt

from anchoring.config import Config, ModelConfig
from anchoring.config.base import section
from anchoring.plugins import Cost, Study, register

Choice = Literal[
    "probe.kind:tuned",
    "probe.kind:plain",
    "probe.site:mlp",
    "probe.site:attention",
    "probe.site:residual",
    "probe.token:last_answer",
    "probe.token:before_answer",
    "probe.token:final",
    "grader:rules",
    "grader:substring",
    "grader:exact",
    "grader:nli",
    "prompt.answer_span:response",
    "prompt.answer_span:entity",
    "prompt.answer_span:reader",
    "prompt.answer_span:gold",
    "knockout.mode:zero",
    "knockout.mode:renormalize",
    "llmsknow",
]

OWN, LLMSKNOW = "none", "llmsknow"
"""The `choice` of the job's own row, and of the row that changes several settings."""
_OF_LLMSKNOW = {"probe.kind": "plain", "grader": "substring", "prompt.answer_span": "gold"}


@section
class RobustnessSettings:
    choices: tuple[Choice, ...] = tuple(one for one in get_args(Choice) if one != "grader:nli")
    """The rows. One that is the job's own setting is skipped."""
    refit_layers: PositiveInt | None = None
    """A changed probe's half-samples choose among this many of its best layers; among all when null."""


@dataclass(frozen=True, eq=False)
class Change:
    """A row of the table, with the config of the job that it stands for."""

    choice: str
    value: str
    config: Config


def changes(config: Config) -> list[Change]:
    """The job's own row, and then one for each choice that differs from its settings."""
    found = [Change(OWN, "as run", config)]
    for choice in dict.fromkeys(STUDY.settings_in(config).choices):
        key, _, value = choice.partition(":")
        settings, changed = _OF_LLMSKNOW if key == LLMSKNOW else {key: value}, config
        for name, setting in settings.items():
            changed = _with(changed, name, setting)
        if changed != config:
            found.append(Change(key, " + ".join(settings.values()), changed))
    return found


def _with(values: Any, key: str, value: str) -> Any:
    name, _, rest = key.partition(".")
    return replace(values, **{name: _with(getattr(values, name), rest, value) if rest else value})


def _helpers(config: Config) -> dict[str, ModelConfig]:
    used = (one for change in changes(config) for one in change.config.helpers.items())
    return {key: model for key, model in used if key != "llm"}


STUDY: Study = register(
    Study(
        "robustness",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        settings=RobustnessSettings(),
        helpers=_helpers,
        cost=lambda options: Cost(passes=9, probes=3 * len(options.choices)),
    )
)
