"""Cache keys made from values. `repr` will not do: it abbreviates tensors and leaves out code."""

import copyreg
import dis
import hashlib
import json
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from anchoring.errors import UserError

_JSON_SCALARS = {type(None), bool, int, float, str}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")
_BOOKKEEPING = {"_abc_impl", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__", "__replace__"}
"""Class members that `abc` and `dataclasses` generate, and that do not affect a result."""


def value_key(value: Any) -> str:
    """A hash of `value` that is the same in every process, and changes with anything that it holds.

    Tensors and arrays count by dtype, shape and bytes; containers by type and items; other objects by class
    and attributes. Your own classes and functions count by their code and by the globals that it names, so
    editing one, in a file or a notebook, changes the key. Those of an installed library count by name,
    version and source file. Files that code reads, and modules that it imports while running, do not count.

    Raises:
        UserError: if `value` holds something whose state cannot be read, such as an open file.
    """
    return _hash(_Describer().describe(value))


class _Describer:
    """Turns a value into nested lists that JSON can hold. Each list starts with what it stands for."""

    def __init__(self) -> None:
        self._open: dict[int, int] = {}  # the depth of each value that is being described, to end cycles
        self._code: dict[Any, str] = {}

    def describe(self, value: Any) -> Any:
        if type(value) in _JSON_SCALARS:
            return value
        if type(value) in (tuple, list) and set(map(type, value)) <= _JSON_SCALARS:
            return [type(value).__name__, *value]
        if id(value) in self._open:
            return ["cycle", len(self._open) - self._open[id(value)]]
        self._open[id(value)] = len(self._open)
        try:
            return self._compound(value)
        finally:
            del self._open[id(value)]

    def _all(self, tag: str, *values: Any) -> list[Any]:
        return [tag, *map(self.describe, values)]

    def _compound(self, value: Any) -> Any:
        kind = type(value)
        if kind in (tuple, list):
            return self._all(kind.__name__, *value)
        if kind in (dict, MappingProxyType):
            return self._all("dict", list(value), list(value.values()))
        if kind in (set, frozenset):
            return ["set", *sorted(_hash(self.describe(item)) for item in value)]
        if kind in (bytes, bytearray):
            return ["bytes", hashlib.sha256(value).hexdigest()]
        if kind is np.ndarray or isinstance(value, np.generic):
            content = value.tolist() if value.dtype.hasobject else value.tobytes()
            return self._all("array", value.dtype.descr, value.shape, content)
        # Importing torch is slow, and no tensor exists until somebody has.
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return _tensor(value, torch)
        if isinstance(value, type | FunctionType):
            if value not in self._code:
                self._code[value] = _hash(self._definition(value))
            return ["code", self._code[value]]
        if kind is CodeType:
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            handlers = getattr(value, "co_exceptiontable", None)
            return self._all("bytecode", value.co_code, value.co_consts, value.co_names, arguments, handlers)
        if isinstance(value, ModuleType):
            return ["module", value.__name__, _library_version(value.__name__)]
        if isinstance(value, property):
            return self._all("property", value.fget)
        if isinstance(value, cached_property):
            return self._all("property", value.func)
        if isinstance(value, staticmethod | classmethod):
            return self._all(kind.__name__, value.__func__)
        return self._instance(value)

    def _instance(self, value: Any) -> Any:
        """Any other object, by the parts that `copy` would rebuild it from."""
        kind = type(value)
        if kind is object:
            raise _unreadable("a bare object()")
        reduce = copyreg.dispatch_table.get(kind)
        try:
            parts = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception as error:
            raise _unreadable(f"a {kind.__qualname__}") from error
        if isinstance(parts, str):
            module = getattr(value, "__module__", None)
            return self._all("global", module, parts, getattr(value, "__wrapped__", None))
        build, arguments, state, items, pairs = (*parts, None, None, None)[:5]
        state = _attributes(value, state)
        return self._all("object", build, arguments, state, list(items or ()), list(pairs or ()))

    def _definition(self, value: Any) -> Any:
        module, name = value.__module__ or "builtins", value.__qualname__
        version = _library_version(module)
        if isinstance(value, type):
            return [module, name, version] if version else self._class(value)
        if version and "<" not in name:  # not a lambda or a closure, so its name says what it is
            return [module, name, version]
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        used = {} if _library_version(value.__globals__.get("__name__", "")) else _globals_used(value)
        defaults = value.__defaults__, value.__kwdefaults__
        return self._all("function", value.__code__, defaults, captured, used)

    def _class(self, kind: type) -> Any:
        members = {
            name: member
            for name, member in vars(kind).items()
            if name not in _BOOKKEEPING
            and not isinstance(member, MemberDescriptorType)
            and (isinstance(member, FunctionType) or not name.startswith("__"))
            and not (name == "__init__" and is_dataclass(kind) and member.__code__.co_filename == "<string>")
        }
        return self._all("class", kind.__qualname__, kind.__bases__, members)


def _attributes(value: Any, state: Any) -> list[Any]:
    """`state`, with what a user's `__getstate__` left out, and without the results of cached properties."""
    kind = type(value)
    parts = list(state) if type(state) is tuple else [state]  # a class with slots gives a pair
    named = parts.pop(0) or {} if parts and type(parts[0]) in (dict, type(None)) else {}
    if not _library_version(kind.__module__):
        named = named | getattr(value, "__dict__", {})
    kept = {
        n: own for n, own in named.items() if not isinstance(getattr(kind, str(n), None), cached_property)
    }
    return [kept, *parts]


def _tensor(tensor: Any, torch: Any) -> list[Any]:
    if tensor.is_meta or tensor.is_quantized or tensor.layout != torch.strided:
        raise _unreadable("a sparse, quantized or meta tensor")
    flat = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach()).flatten()
    content = hashlib.sha256(flat.view(torch.uint8).numpy()).hexdigest()
    return ["tensor", str(tensor.dtype), list(tensor.shape), content]


def _globals_used(function: FunctionType) -> dict[str, Any]:
    """The globals that `function` names, and the members that it names of the user's own modules."""
    steps = list(_instructions(function.__code__))
    names = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    attributes = sorted({step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")})
    used = {name: function.__globals__[name] for name in names if name in function.__globals__}
    left, seen = list(used.values()), set()
    while left:
        module = left.pop()
        if isinstance(module, ModuleType) and module not in seen and not _library_version(module.__name__):
            seen.add(module)
            members = {f"{module.__name__}.{n}": vars(module)[n] for n in attributes if n in vars(module)}
            used |= members
            left += members.values()
    return used


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@cache
def _library_version(module: str) -> str | None:
    """What identifies the code of a module of Python, this package or an installed library; else None."""
    package = module.partition(".")[0]
    if package == "anchoring" or package in sys.builtin_module_names:
        return package  # every cache key already holds METHOD_VERSION
    root = getattr(sys.modules.get(package), "__file__", None) or ""
    file = getattr(sys.modules.get(module), "__file__", None) or root
    if package in sys.stdlib_module_names and file.startswith(_STANDARD_LIBRARY):
        return package
    if package == "__main__" or not {"site-packages", "dist-packages"} & set(Path(file).parts):
        return None
    source = Path(file).read_bytes() if file.endswith(".py") and Path(file).is_file() else b""
    return f"{getattr(sys.modules.get(package), '__version__', '')} {hashlib.sha256(source).hexdigest()}"


def _unreadable(what: str) -> UserError:
    return UserError(
        f"No cache key can be made from {what}, because its state cannot be read. Let edits and other cached "
        "values, and the globals that their code uses, hold numbers, strings, tensors and containers of them."
    )


def _hash(description: Any) -> str:
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()
