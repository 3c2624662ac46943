"""What every config section shares: it is frozen, takes no unknown key, and explains a bad value."""

from collections.abc import Callable
from dataclasses import field, fields, is_dataclass
from functools import cache
from typing import Any, TypeVar, cast, dataclass_transform

import pydantic

from anchoring.errors import UserError

T = TypeVar("T")

_RULES = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)
_adapter: Callable[[type], pydantic.TypeAdapter[Any]] = cache(pydantic.TypeAdapter)


@dataclass_transform(frozen_default=True)
def section(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass that checks its fields against their annotations."""
    return cast(type[T], pydantic.dataclasses.dataclass(frozen=True, config=_RULES)(cls))


def named_if_set(default: T) -> T:
    """A field that enters a result's name only when it is not at its default.

    Every setting that is added after a release must be one, so that existing jobs keep their names.
    """
    return field(default=default, metadata={"named_if_set": True})


def naming_values(section: Any) -> dict[str, Any]:
    """As `asdict`, without the `named_if_set` fields that are at their default."""
    values = {}
    for one in fields(section):
        value = getattr(section, one.name)
        if not (one.metadata.get("named_if_set") and value == one.default):
            values[one.name] = naming_values(value) if is_dataclass(value) else value
    return values


def parse(cls: type[T], values: Any, prefix: str = "") -> T:
    """Build a section from plain values, or say in one sentence which key, under `prefix`, is wrong."""
    try:
        return _adapter(cls).validate_python(values)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(
            part for part in (prefix, *first["loc"]) if isinstance(part, str) and part.isidentifier()
        )
        if first["type"] == "value_error":
            raise UserError(str(first["ctx"]["error"])) from None
        if first["type"] == "unexpected_keyword_argument":
            raise UserError(f"{key} is not a config key; `anchoring --cfg job` lists them.") from None
        wanted = first["msg"].removeprefix("Input ").replace("a valid tuple", "a list such as [a,b]")
        raise UserError(f"{key}={first['input']!r} is not valid: it {wanted}.") from None


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested values under their dotted keys, with tuples as lists, as they read back from JSON."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = list(value) if isinstance(value, tuple) else value
    return flat
