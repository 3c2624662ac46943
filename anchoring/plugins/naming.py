"""Outside code is named by its module, as in `studies=[knockout,my_lab.steering]`.

Only a name that the user gives is imported. Nothing that is read from a results folder comes here.
"""

import sys
from collections.abc import Iterable
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from anchoring.errors import UserError
from anchoring.plugins.kinds import Anchor, DetectorMethod, Plugin, Study
from anchoring.plugins.registry import activate, find, registered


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
    """What the module registers; None if there is no such module. The current folder is searched last."""
    if not all(part.isidentifier() for part in module.split(".")):
        return None
    if module not in sys.modules:
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.append(here)
        invalidate_caches()
        try:
            import_module(module)
        except UserError:
            raise
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
                return None
            raise UserError(
                f"Importing {module} failed ({type(error).__name__}: {error}): "
                f"`python -c 'import {module}'` shows where."
            ) from error
    return activate(module)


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
