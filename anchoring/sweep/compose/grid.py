"""From the command line to validated grid points."""

import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from anchoring.config import Config, ModelConfig, flatten
from anchoring.errors import UserError, first_line
from anchoring.lm.loading import hub
from anchoring.plugins import config_from, default_settings, import_plugins
from anchoring.sweep.compose import escapes
from anchoring.sweep.compose.overrides import RESET, Axis, assign, key_of, merge, parse_axis
from anchoring.sweep.compose.presets import Presets

_NAMING_KEYS = ("plugins", "studies", "detectors", "anchor.name")
_NO_PLUGINS = ("model", "dataset", "prompt", "layers", "launcher")
"""Config groups whose files set only their own keys."""


@dataclass
class Grid:
    """The points that share one results folder."""

    points: list[Config] = field(default_factory=list)
    settings: list[dict[str, Any]] = field(default_factory=list)
    """For each point, the overrides that made it."""
    axes: dict[str, list[Any]] = field(default_factory=dict)
    """The values of each key that was overridden."""

    @property
    def swept(self) -> list[str]:
        return [key for key, values in self.axes.items() if len(values) > 1]

    def add(self, point: Config, settings: dict[str, Any]) -> None:
        self.points.append(point)
        self.settings.append(settings)
        for key, value in settings.items():
            if value not in self.axes.setdefault(key, []):
                self.axes[key].append(value)


def expand(arguments: list[str], *, multirun: bool = False, config_dir: Path | None = None) -> list[Grid]:
    """One grid, unless the results folder is itself swept."""
    presets = Presets(config_dir)
    _import_plugins(presets, arguments)
    axes = [parse_axis(argument, presets.groups) for argument in arguments]
    for argument, axis in zip(arguments, axes, strict=True):
        if len(axis.values) > 1 and not multirun:
            raise UserError(
                f"{argument} has several values: add -m to sweep over them, write a list as [a,b], "
                "or write a comma in text as '\\,'."
            )
    grids: dict[Path, Grid] = {}
    for given in _product(axes):
        inner = [parse_axis(line, presets.groups) for line in _preset_grid(presets, given)]
        inner = [axis for axis in inner if axis.key not in given]
        for chosen in _product(inner):
            point = _point(presets, chosen | given)
            grids.setdefault(point.folder, Grid()).add(point, chosen | given)
    return list(grids.values())


def _import_plugins(presets: Presets, arguments: list[str]) -> None:
    """Import the modules that any grid point names, so that their own keys can then be read."""

    def naming_axes(lines: list[str]) -> list[Axis]:
        keys = (*_NAMING_KEYS, *(group for group in presets.groups if group not in _NO_PLUGINS))
        return [parse_axis(line, presets.groups) for line in lines if key_of(line) in keys]

    for given in _product(naming_axes(arguments)):
        for chosen in _product(naming_axes(_preset_grid(presets, given))):
            import_plugins(_values(presets, chosen | given))


def _product(axes: list[Axis]) -> Iterator[dict[str, Any]]:
    last = {axis.key: axis.values for axis in axes}
    for values in itertools.product(*last.values()):
        yield dict(zip(last, values, strict=True))


def _compose(presets: Presets, settings: dict[str, Any]) -> dict[str, Any]:
    choices = {key: value for key, value in settings.items() if key in presets.groups}
    if choices.get("anchor", RESET) in (RESET, *presets.groups["anchor"]):
        return presets.compose(choices)
    anchor = choices.pop("anchor")  # a plug-in's, which has no file
    return presets.compose(choices) | {"anchor": {"name": anchor}}


def _preset_grid(presets: Presets, settings: dict[str, Any]) -> list[str]:
    """The grid that the chosen files define, in the place where Hydra's own sweeper reads one."""
    try:
        params = _compose(presets, settings).get("hydra", {}).get("sweeper", {}).get("params") or {}
        return [f"{key}={_as_typed(value)}" for key, value in params.items()]
    except AttributeError:
        raise UserError("hydra.sweeper.params must map keys to values, as in `seed: 0,1`.") from None


def _as_typed(value: Any) -> str:
    return "null" if value is None else str(value)


def _point(presets: Presets, settings: dict[str, Any]) -> Config:
    values = import_plugins(_values(presets, settings))
    if "${" in repr(values):  # a plug-in's default can be interpolated too
        values = _interpolate(merge(default_settings(), values))
    values = _unescaped(values)
    return config_from(_absolute_paths(values, config_from(values)))


def _unescaped(values: dict[str, Any]) -> dict[str, Any]:
    for key, text in flatten(values).items():
        if key in escapes.KEYS and isinstance(text, str):
            values = assign(values, key, escapes.unescape(text))
    return values


def _values(presets: Presets, settings: dict[str, Any]) -> dict[str, Any]:
    values = _compose(presets, settings)
    values.pop("hydra", None)
    for key, value in (_implied(values, settings) | settings).items():
        if key not in presets.groups:
            values = assign(values, key, value)
    return values


def _implied(values: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """What follows from the settings, unless they say otherwise."""
    implied: dict[str, Any] = {}
    if isinstance(settings.get("experiment"), str) and values["name"] == Config().name:
        implied["name"] = settings["experiment"]
    if settings.get("model.id", values["model"]["id"]) != values["model"]["id"]:
        implied |= {"model.label": RESET, "model.revision": RESET, "model.chat": RESET}
        implied |= {"model.adapter": RESET, "model.adapter_revision": RESET}
    return implied


def _interpolate(values: dict[str, Any]) -> Any:
    try:
        return OmegaConf.to_container(OmegaConf.create(values), resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"Cannot resolve {error.full_key}: {first_line(error)}.") from error


def _absolute_paths(values: dict[str, Any], config: Config) -> dict[str, Any]:
    """A job may start in another folder, or under another home."""
    if not config.name.strip(".") or "/" in config.name:
        raise UserError(f"name={config.name} is not a folder's name: put the folders above it in output_dir.")
    model = config.model
    with suppress(UserError):  # the plan reports it, for this model's jobs alone
        model = hub.split_adapter_from_base(model)
    if model != config.model:
        values = values | {"model": asdict(model)}
    paths = {
        "output_dir": config.output_dir,
        "cache_dir": config.cache_dir,
        "data_dir": config.data_dir,
        "dataset.path": config.dataset.path,
        "model.id": _folder(model),
        "model.adapter": _folder(ModelConfig(id=model.adapter)) if model.adapter else None,
        "reader.id": _folder(config.reader.model),
        "nli.id": _folder(config.nli.model),
        "llm.id": None if config.llm.url else _folder(config.llm.model),
    }
    for key, path in paths.items():
        if path:
            values = assign(values, key, _absolute(path))
    return values


def _folder(model: ModelConfig) -> str | None:
    return model.id if hub.local_folder(model) else None


def _absolute(text: str) -> str:
    path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (pathlib's raises on ~ of no user)
    # A link keeps its own name, which becomes a label; only the file system can resolve `..`.
    return str(path.resolve() if path.name == ".." else path.parent.resolve() / path.name)
