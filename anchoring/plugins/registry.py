"""Every study, detector and anchor that this process knows, and importing the modules that register them.

Only a name that the user gives is imported. Nothing that is read from a results folder comes here.
"""

import hashlib
import linecache
import marshal
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from importlib import import_module, invalidate_caches
from importlib.util import cache_from_source
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar, cast

from anchoring.config import Config
from anchoring.errors import UserError
from anchoring.plugins.kinds import Anchor, DetectorMethod, Plugin, Study

P = TypeVar("P", bound=Plugin)

_active: dict[tuple[str, str], Plugin] = {}
_by_module: dict[str, dict[tuple[str, str], Plugin]] = {}
_sources: dict[str, tuple[Path, bytes]] = {}
"""The file of each module that registered a plug-in, and what it held then."""


def register(plugin: P) -> P:
    """Make a `Study`, `DetectorMethod` or `Anchor` known by its name, and return it.

    Registering a name again replaces the earlier object, as when a notebook's cell runs twice.
    """
    _check(plugin)
    caller = sys._getframe(1)
    plugin.module = caller.f_globals.get("__name__", "__main__")
    if not plugin.builtin:
        plugin.version = str(plugin.version or _source_hash(caller))
        file = Path(caller.f_globals.get("__file__") or "").absolute()
        if plugin.module != "__main__" and plugin.module in sys.modules and file.is_file():
            _sources[plugin.module] = file, file.read_bytes()
    _by_module.setdefault(plugin.module, {})[plugin.kind, plugin.name] = plugin
    _active[plugin.kind, plugin.name] = plugin
    return plugin


def activate(module: str) -> list[Plugin]:
    """What a module or package registered. These take their names back from any other module's."""
    found = {
        key: plugin
        for name, own in _by_module.items()
        if _is_within(name, module)
        for key, plugin in own.items()
    }
    _active.update(found)
    return list(found.values())


def _is_within(name: str, package: str) -> bool:
    return name == package or name.startswith(f"{package}.")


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


def import_plugins(values: dict[str, Any]) -> dict[str, Any]:
    """Import the modules that a config's values name, and put what each registered in its place.

    The result lists those modules under `plugins`. Values of the wrong type are left for validation to name.
    """
    if not _is_names(values.get("plugins", ())):
        return values
    values, used = dict(values), list[Plugin]()
    for module in values.get("plugins", ()):
        if not (own := _import(module)):
            raise UserError(f"plugins names {module}, but no module of that name registers a plug-in.")
        used += own
    for key, kind in (("studies", Study), ("detectors", DetectorMethod)):
        if key in values and _is_names(values[key]):
            named = [plugin for name in values[key] for plugin in import_named(kind, name)]
            values[key], used = [plugin.name for plugin in named], used + named
    if isinstance(values.get("anchor"), dict) and isinstance(name := values["anchor"].get("name"), str):
        anchor, *others = import_named(Anchor, name)
        if others:
            raise UserError(f"{name} registers several anchors: use plugins=[{name}] anchor={anchor.name}.")
        values["anchor"], used = values["anchor"] | {"name": anchor.name}, [*used, anchor]
    _refuse_namesakes(used)
    return values | {"plugins": list(dict.fromkeys(plugin.module for plugin in used if not plugin.builtin))}


def import_named(kind: type[Plugin], name: str) -> list[Plugin]:
    """The plug-ins of one kind that a name stands for: a registered one, or all that a module registers."""
    if (plugin := _active.get((kind.kind, name))) and _was_edited(plugin.module):
        _import(plugin.module)
    known = {plugin.name: plugin for plugin in registered(kind)}
    if name in known and (known[name].builtin or name not in sys.modules):
        return [known[name]]
    found = _import(name)
    if own := [plugin for plugin in found or () if isinstance(plugin, kind)]:
        return own
    if found is not None and name not in known:
        raise UserError(
            f"The module {name} ({getattr(sys.modules[name], '__file__', 'no file')}) registers no "
            f"{kind.kind}: call anchoring.register in it, or choose from {', '.join(known)}."
        )
    return [find(kind, name)]


def search_path(modules: Iterable[str]) -> list[str]:
    """The folders from which another process, such as a SLURM job, can import these loaded modules."""
    folders = []
    for module in modules:
        file = getattr(sys.modules.get(module), "__file__", None)
        if module == "__main__" or not file:
            raise UserError(
                "A plug-in that is defined in a notebook or in the running script cannot reach a SLURM job: "
                "move it to a module, and name that."
            )
        path = Path(file).absolute()
        folders.append(str(path.parents[module.count(".") + (path.stem == "__init__")]))
    return list(dict.fromkeys(folders))


def _import(module: str) -> list[Plugin] | None:
    """What the module registers; None if there is no such module. One that was edited is imported again."""
    if not all(part.isidentifier() for part in module.split(".")):
        return None
    edited = [name for name in _sources if _is_within(name, module) and _was_edited(name)]
    for name in edited:
        _forget(name)
        # Python would trust its bytecode after an edit that kept the file's size, within the same second.
        with suppress(OSError):
            Path(cache_from_source(str(_sources[name][0]))).unlink()
    for name in (module, *edited):
        if name not in sys.modules and not _load(name):
            return None
    return activate(module)


def _load(module: str) -> bool:
    """Import a module, and return whether there is one. The current folder is searched last."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    invalidate_caches()
    try:
        import_module(module)
    except Exception as error:
        _forget(module)  # it may have registered something before it failed
        if isinstance(error, UserError):
            raise
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            return False
        raise UserError(
            f"Importing {module} failed ({type(error).__name__}: {error}): "
            f"`python -c 'import {module}'` shows where."
        ) from error
    return True


def _was_edited(module: str) -> bool:
    if module not in _sources:
        return False
    file, content = _sources[module]
    return file.is_file() and file.read_bytes() != content


def _forget(module: str) -> None:
    sys.modules.pop(module, None)
    for key, plugin in _by_module.pop(module, {}).items():
        if _active.get(key) is plugin:
            del _active[key]


def _is_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def _refuse_namesakes(used: list[Plugin]) -> None:
    first: dict[tuple[str, str], Plugin] = {}
    for plugin in used:
        if (other := first.setdefault((plugin.kind, plugin.name), plugin)) is not plugin:
            raise UserError(
                f"{other.module} and {plugin.module} both register a {plugin.kind} named {plugin.name}: "
                "rename one."
            )
