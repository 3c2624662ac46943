"""The YAML files under conf/ and the user's own, composed by Hydra's rules.

`hydra.compose` also builds Hydra's own config and copies every node, each time it is called, which is
too slow for a grid. Here Hydra works out which files apply and in what order, and they are merged as
plain dictionaries. A test holds the two to the same result.
"""

from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_repository import CachingConfigRepository, ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Override, OverrideType, ValueType
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from anchoring.config import Config
from anchoring.errors import UserError
from anchoring.plugins import config_values
from anchoring.sweep.compose.overrides import RESET, merge

_PACKAGE = Path(__file__).parents[2]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_GLOBAL_GROUPS = ("experiment", "local")
_DEFAULTS = "dataclass_defaults"
"""The first entry in conf/config.yaml. Hydra is told only its name, since it is slow to copy the values."""


def list_groups(config_dir: Path | None = None) -> dict[str, list[str]]:
    """Each config group with its options."""
    if config_dir and not config_dir.is_dir():
        raise UserError(f"--config-dir {config_dir} is not a folder.")
    groups: dict[str, set[str]] = {group: set() for group in _GLOBAL_GROUPS}
    for root in filter(None, (CONF, config_dir)):
        for file in root.glob("*/*.yaml"):
            groups.setdefault(file.parent.name, set()).add(file.stem)
    return {group: sorted(groups[group]) for group in sorted(groups)}


class Presets:
    def __init__(self, config_dir: Path | None = None) -> None:
        self.config_dir = config_dir and config_dir.expanduser().absolute()
        self.groups = list_groups(self.config_dir)
        Plugins.instance()  # registers the file:// and structured:// sources
        ConfigStore.instance().store(_DEFAULTS, {})
        path = ConfigSearchPathImpl()
        for root in filter(None, (CONF, self.config_dir)):
            path.append("anchoring", f"file://{root}")
        path.append("schema", "structured://")
        self._repository = CachingConfigRepository(ConfigRepository(path))
        self._files: dict[str, Any] = {_DEFAULTS: config_values(Config())}
        self._composed: dict[tuple[Any, ...], dict[str, Any]] = {}

    def compose(self, choices: dict[str, Any]) -> dict[str, Any]:
        """The merged files for these options of config groups. Interpolations are left as written."""
        key = tuple(choices.items())
        if key not in self._composed:
            self._composed[key] = self._compose(choices)
        return dict(self._composed[key])

    def _compose(self, choices: dict[str, Any]) -> dict[str, Any]:
        overrides = [self._override(group, option) for group, option in choices.items()]
        try:
            defaults = create_defaults_list(
                self._repository, "config", overrides, prepend_hydra=False, skip_missing=False
            ).defaults
            values: dict[str, Any] = {}
            for default in defaults:
                assert default.config_path is not None
                values = merge(values, self._read(default.config_path, default.package or ""))
        except UserError:
            raise
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
            reason = " ".join(str(error).split("Config search path")[0].split())
            raise UserError(f"Cannot compose the config: {reason}") from error
        return values

    def _override(self, group: str, option: Any) -> Override:
        if option is RESET:
            return Override(OverrideType.DEL, group, None, None, input_line=f"~{group}")
        listed = group in _GLOBAL_GROUPS or (CONF / group).is_dir()
        kind = OverrideType.CHANGE if listed else OverrideType.ADD
        return Override(kind, group, ValueType.ELEMENT, option, input_line=f"{group}={option}")

    def _read(self, path: str, package: str) -> dict[str, Any]:
        if path not in self._files:
            self._refuse_shadowed(path)
            loaded = self._repository.load_config(path)
            assert loaded is not None
            self._files[path] = OmegaConf.to_container(loaded.config)
        values = self._files[path]
        if package in _GLOBAL_GROUPS:
            raise UserError(f"{path}.yaml must start with the line `# @package _global_`.")
        if not isinstance(values, dict):
            raise UserError(f"{path}.yaml must hold keys and values, not a list.")
        values = {key: value for key, value in values.items() if key != "defaults"}
        for part in reversed(package.split(".") if package else []):
            values = {part: values}
        for group in self.groups:
            if not isinstance(values.get(group, {}), dict):
                raise UserError(
                    f"{path}.yaml sets {group} to a single value: choose an option in its defaults list, "
                    f"as in `- override /{group}: {values[group]}`."
                )
        return values

    def _refuse_shadowed(self, path: str) -> None:
        """Hydra would take the built-in file and silently pass over the user's."""
        if not self.config_dir or path == "config":
            return
        ours, theirs = (root / f"{path}.yaml" for root in (CONF, self.config_dir))
        if ours.is_file() and theirs.is_file() and ours.read_bytes() != theirs.read_bytes():
            raise UserError(f"{theirs} has the same name as {ours}: rename it.")
