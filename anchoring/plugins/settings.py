"""A plug-in's config keys, such as `patching.limit`.

Users write them at the top level, beside `model` and `probe`. A `Config` keeps them in `plugin_settings`.
"""

from dataclasses import asdict, fields, replace
from typing import Any

from anchoring.config import Config, parse
from anchoring.errors import UserError
from anchoring.plugins.kinds import Plugin
from anchoring.plugins.registry import find_anchor, find_detector, find_study, registered


def settings_types() -> dict[str, type]:
    """The dataclass behind each registered plug-in's keys, by their prefix."""
    return {key: type(plugin.settings) for key, plugin in _with_settings().items()}


def default_settings() -> dict[str, dict[str, Any]]:
    """Each registered plug-in's defaults, by their prefix."""
    return {key: asdict(plugin.settings) for key, plugin in _with_settings().items()}


def config_from(values: dict[str, Any]) -> Config:
    """Validate plain values, plug-ins' keys included. Every plug-in that they name must be registered."""
    plugins = _with_settings()
    given = {key: values[key] for key in plugins if key in values}
    for key, own in given.items():
        known = [f"{key}.{field.name}" for field in fields(plugins[key].settings)]
        if not isinstance(own, dict):
            raise UserError(f"{key}={own!r} is not valid: set its keys, which are {', '.join(known)}.")
        if unknown := [name for name in own if f"{key}.{name}" not in known]:
            raise UserError(f"{key}.{unknown[0]} is not a config key: choose from {', '.join(known)}.")
    rest = {key: value for key, value in values.items() if key not in given}
    config = parse(Config, rest | {"plugin_settings": given})
    for find, names in ((find_study, config.studies), (find_detector, config.detectors)):
        for name in names:
            find(name)
    find_anchor(config.anchor.name)
    checked = {key: asdict(plugin.settings_in(config)) for key, plugin in plugins.items()}
    return replace(config, plugin_settings={key: checked[key] for key in _keys_in_use(config)})


def config_values(config: Config) -> dict[str, Any]:
    """A config as plain values, under the keys that users write. `config_from` reverses it."""
    values, plugins = asdict(config), _with_settings()
    del values["plugin_settings"]
    return values | {key: asdict(plugins[key].settings_in(config)) for key in _keys_in_use(config)}


def _with_settings() -> dict[str, Plugin]:
    return {plugin.key: plugin for plugin in registered(Plugin) if plugin.settings is not None}


def _keys_in_use(config: Config) -> list[str]:
    return [key for key, one in _with_settings().items() if one.builtin or one.module in config.plugins]
