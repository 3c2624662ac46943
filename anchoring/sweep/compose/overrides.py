"""Reading `key=value` arguments: Hydra's grammar, except that a key that holds text takes it as typed."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from hydra.errors import HydraException

from anchoring.config import Config
from anchoring.errors import UserError
from anchoring.plugins import settings_types

RESET = object()
"""The value of `~key`: back to the dataclass's default."""

_ARGUMENT = re.compile(r"(?P<prefix>\+{0,2}|~)(?P<key>[\w./@-]+)(=(?P<text>.*))?", re.DOTALL)
_HYDRA_FORM = re.compile(r"""['"].*['"]|(choice|range|glob|sort|shuffle|interval|str)\(.*\)""", re.DOTALL)
_TOKEN = re.compile(r"""(?<![^,])(['"]).*?\1(?![^,])|\\.|[()\[\]{},]""")
_ESCAPE = re.compile(r"\\([()\[\]{}:=, ])")


@dataclass(frozen=True)
class Axis:
    """A key or a config group, and the values that it takes in the grid."""

    key: str
    values: tuple[Any, ...]


def key_types() -> dict[str, Any]:
    """Every dotted key with its annotation, sections and the registered plug-ins' keys included."""
    return _key_types(tuple(settings_types().items()))


@cache
def _key_types(plugin_sections: tuple[tuple[str, type], ...]) -> dict[str, Any]:
    types = _annotations(Config, "")
    del types["plugin_settings"]
    for key, section in plugin_sections:
        types |= {key: section} | _annotations(section, f"{key}.")
    return types


def _annotations(section: type, prefix: str) -> dict[str, Any]:
    types, hints = {}, get_type_hints(section, include_extras=True)
    for field in fields(section):
        types[prefix + field.name] = hint = hints[field.name]
        if isinstance(hint, type) and is_dataclass(hint):
            types |= _annotations(hint, f"{prefix}{field.name}.")
    return types


def key_of(argument: str) -> str | None:
    """The key or config group that an argument sets, before anything is known of it."""
    match = _ARGUMENT.fullmatch(argument)
    return match["key"] if match else None


def parse_axis(argument: str, groups: dict[str, list[str]]) -> Axis:
    """One argument. `groups` has the options of each config group."""
    match = _ARGUMENT.fullmatch(argument)
    if not match or (match["text"] is None and match["prefix"] != "~"):
        raise UserError(f"{argument!r} is neither a command nor key=value; `anchoring --help` shows both.")
    key, text = match["key"], match["text"]
    if key not in groups:
        _check_key(key, groups)
    if match["prefix"] == "~":
        return Axis(key, (RESET,))
    if key in groups:
        return Axis(key, _options(key, text, groups[key]))
    return Axis(key, _texts(key, text) if _is_text(key, text) else _hydra_values(key, text))


def _is_text(key: str, text: str) -> bool:
    kinds = _kinds(key_types().get(key))
    return str in kinds and not (tuple in kinds and text.startswith("["))


def _kinds(annotation: Any) -> list[Any]:
    """`str | tuple[str, ...]` is `[str, tuple]`."""
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    return [get_origin(option) or option for option in options]


def assign(values: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    """A copy of nested `values` with a dotted key set."""
    mapping = _mapping_of(key)  # an entry's name may itself hold dots, as a model's label does
    path = [*mapping.split("."), key.removeprefix(f"{mapping}.")] if mapping else key.split(".")
    for part in reversed(path):
        value = {part: value}
    return merge(values, value)


def merge(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        if value is RESET:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = merge(base[key] if isinstance(base.get(key), dict) else {}, value)
        else:
            merged[key] = value
    return merged


def _mapping_of(key: str) -> str | None:
    """The key of the free-form mapping, such as `launcher.sbatch`, in which `key` is an entry."""
    for name, annotation in key_types().items():
        if key.startswith(f"{name}.") and dict in _kinds(annotation):
            return name
    return None


def _check_key(key: str, groups: dict[str, list[str]]) -> None:
    if key in key_types() or _mapping_of(key):
        return
    if key.startswith(("hydra.", "hydra/")):
        raise UserError(f"{key} has no effect here: use launcher=slurm, output_dir and name instead.")
    close = difflib.get_close_matches(key, [*key_types(), *groups], n=1)
    hint = f"did you mean {close[0]}?" if close else "`anchoring --cfg job` lists them."
    raise UserError(f"{key} is not a config key; {hint}")


def _options(group: str, text: str, options: list[str]) -> tuple[Any, ...]:
    if text.startswith("glob("):
        pattern = _parse(group, text).value()
        assert isinstance(pattern, Glob)
        chosen = tuple(pattern.filter(options)) or (text,)
    else:
        chosen = _texts(group, text)
    for option in chosen:
        # Any other anchor may be a plug-in's, which is looked up once the modules are imported.
        if option is not None and option not in options and group != "anchor":
            raise UserError(f"{group}={option} is not an option: choose from {', '.join(options)}.")
    return tuple(RESET if option is None else option for option in chosen)


def _texts(key: str, text: str) -> tuple[Any, ...]:
    if _HYDRA_FORM.fullmatch(text):
        return _hydra_values(key, text)
    pieces = [text] if "," in text and _exists(text) else list(_split(text))
    if len(pieces) > 1:
        return tuple(value for piece in pieces for value in _texts(key, piece.strip()))
    return (None if text == "null" else _ESCAPE.sub(r"\1", text),)


def _exists(text: str) -> bool:
    try:
        return Path(text).expanduser().exists()
    except (OSError, RuntimeError):  # too long for a path, or ~ of no user
        return False


def _split(text: str) -> Iterator[str]:
    """Split at the commas that are not escaped, quoted or in brackets."""
    depth = start = 0
    for token in _TOKEN.finditer(text):
        depth = max(0, depth + (token[0] in "([{") - (token[0] in ")]}"))
        if token[0] == "," and depth == 0:
            yield text[start : token.start()]
            start = token.end()
    yield text[start:]


def _hydra_values(key: str, text: str) -> tuple[Any, ...]:
    override = _parse(key, text)
    if not override.is_sweep_override():
        return (override.value(),)
    if not override.is_discrete_sweep() or isinstance(override.value(), Glob):
        raise UserError(f"{key}={text} cannot be listed: use a,b,c or range(); glob() is for config groups.")
    if not (values := tuple(map(_unquote, override.sweep_iterator()))):
        raise UserError(f"{key}={text} has no values.")
    return values


def _parse(key: str, text: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([f"key={text}"])[0]
    except HydraException as error:
        if _mapping_of(key) and not text.startswith(("[", "{", "'", '"')):
            return _parse(key, QuotedString(text, Quote.single).with_quotes())
        raise UserError(
            f"Cannot read {key}={text}: close every bracket, and put text with special characters "
            """in quotes, as in "key=['a b','#c']"."""
        ) from error


def _unquote(value: Any) -> Any:
    if isinstance(value, list):
        return [_unquote(item) for item in value]
    if isinstance(value, dict):
        return {key: _unquote(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value
