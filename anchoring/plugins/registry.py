"""Every study, detector and anchor that this process knows, by name."""

import hashlib
import inspect
import linecache
import marshal
import re
from dataclasses import fields, is_dataclass
from types import FrameType
from typing import TypeVar, cast

from anchoring.config import Config
from anchoring.errors import UserError
from anchoring.plugins.kinds import Anchor, DetectorMethod, Plugin, Study

P = TypeVar("P", bound=Plugin)

_active: dict[tuple[str, str], Plugin] = {}
_by_module: dict[str, dict[tuple[str, str], Plugin]] = {}


def register(plugin: P) -> P:
    """Make a `Study`, `DetectorMethod` or `Anchor` known by its name, and return it.

    Registering a name again replaces the earlier object, as when a notebook's cell runs twice.
    """
    _check(plugin)
    caller = inspect.stack(0)[1].frame
    plugin.module = caller.f_globals.get("__name__", "__main__")
    if not plugin.builtin:
        plugin.version = str(plugin.version or _source_hash(caller))
    _by_module.setdefault(plugin.module, {})[plugin.kind, plugin.name] = plugin
    _active[plugin.kind, plugin.name] = plugin
    return plugin


def activate(module: str) -> list[Plugin]:
    """What a module or package registered. These take their names back from any other module's."""
    found = {
        key: plugin
        for name, own in _by_module.items()
        if name == module or name.startswith(f"{module}.")
        for key, plugin in own.items()
    }
    _active.update(found)
    return list(found.values())


def registered(kind: type[P]) -> list[P]:
    """In the order of registration, so the built-in ones come first."""
    return [plugin for plugin in _active.values() if isinstance(plugin, kind)]


def find(kind: type[P], name: str) -> P:
    if (kind.kind, name) not in _active:
        raise UserError(
            f"There is no {kind.kind} {name!r}: choose from "
            f"{', '.join(sorted(p.name for p in registered(kind)))}, "
            "or name the Python module that registers your own."
        )
    return cast(P, _active[kind.kind, name])


def studies() -> list[Study]:
    return registered(Study)


def detectors() -> list[DetectorMethod]:
    return registered(DetectorMethod)


def anchors() -> list[Anchor]:
    return registered(Anchor)


def find_study(name: str) -> Study:
    return find(Study, name)


def find_detector(name: str) -> DetectorMethod:
    return find(DetectorMethod, name)


def find_anchor(name: str) -> Anchor:
    return find(Anchor, name)


def _check(plugin: Plugin) -> None:
    if not isinstance(plugin, Study | DetectorMethod | Anchor):
        raise UserError(f"register takes a Study, a DetectorMethod or an Anchor, not {plugin!r}.")
    what = f"The {plugin.kind} {plugin.name!r}"
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", str(plugin.name)):
        raise UserError(f"{what} needs a name of up to 40 lower-case letters, digits and underscores.")
    if not re.fullmatch(r"[a-z0-9_.]{0,16}", str(plugin.version)):
        raise UserError(f"{what} needs a version of up to 16 lower-case letters, digits and dots.")
    taken = _active.get((plugin.kind, plugin.name))
    if (taken and taken.builtin) or (isinstance(plugin, Study) and plugin.name == "job"):
        raise UserError(f"{what} has the name of a built-in one: choose another.")
    if plugin.settings is None:
        return
    if isinstance(plugin, Anchor):
        raise UserError(f"{what} cannot have settings: register an anchor for each variant.")
    if not is_dataclass(plugin.settings) or isinstance(plugin.settings, type):
        raise UserError(f"{what} needs an instance of a dataclass as its settings, such as Settings().")
    if "code" in {field.name for field in fields(plugin.settings)}:
        raise UserError(f"{what} cannot have a setting named code, which holds its version: rename it.")
    # Plug-ins that are given the same object share its keys.
    others = (one for one in _active.values() if one is not taken and one.settings is not plugin.settings)
    others = (one for one in others if one.settings is not None)
    if plugin.key in {*(field.name for field in fields(Config)), *(other.key for other in others)}:
        raise UserError(f"{what} would take the config key {plugin.key}, which is in use: set settings_key.")


def _source_hash(caller: FrameType) -> str:
    """Of the caller's file or notebook cell; of its compiled code where no source is kept."""
    linecache.checkcache(caller.f_code.co_filename)
    source = "".join(linecache.getlines(caller.f_code.co_filename, caller.f_globals)).encode()
    return hashlib.sha256(source or marshal.dumps(caller.f_code)).hexdigest()[:8]
