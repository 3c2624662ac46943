"""A model's files: its weights, and its PEFT adapter if it has one.

Where the two lie apart, the model's commit is `<base's commit>+<adapter's commit>`. All that names, pins or
caches by commit therefore covers both.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from anchoring.config import ModelConfig
from anchoring.errors import UserError
from anchoring.lm.loading import in_memory
from anchoring.lm.loading.hub import adapter_files, model_files, repository
from anchoring.lm.loading.hub.model_files import ADAPTER, MODEL
from anchoring.lm.loading.hub.repository import is_remote, local_folder

Pins = dict[str, str]
"""The commit that each hub id and revision stands for."""
_Part = tuple[ModelConfig, str]
"""One repository or folder, with its own commit."""


def spelled_out(model: ModelConfig) -> ModelConfig:
    """If `model.id` is a folder with only an adapter: the same model, as its base and `model.adapter`."""
    folder = local_folder(model)
    if model.adapter or not folder or not adapter_files.is_alone_in(folder):
        return model
    repository.resolve(model, ADAPTER)  # refuses a missing file or a revision
    base = adapter_files.named_base(adapter_files.read_settings(folder, model.id))
    if base is None:
        raise UserError(f"The adapter {model.id} does not name its base model: {_name_both(model.id)}.")
    revision = base.revision if is_remote(base) else None
    return replace(model, id=base.id, revision=revision, adapter=model.id, label=model.name)


def resolve_commit(model: ModelConfig, pins: Pins | None = None) -> str:
    """The hub commit that `model.revision` names now, or a fingerprint of a folder or a loaded model.

    A hub id that is in `pins` is not looked up again, and any other is added to them.
    """
    if in_memory.is_loaded(model):
        return in_memory.find(model)[1]
    model, pins = spelled_out(model), {} if pins is None else pins
    if not model.adapter:
        return _resolve_id(model, pins)
    adapter = _adapter(model)
    own = pins.get(key := _key("adapter", adapter)) or repository.resolve(adapter, ADAPTER)
    if is_remote(adapter):
        own = pins.setdefault(key, own)
    with _as_base_of(model.adapter):
        base = _resolve_id(model, pins)
    if "+" in base:
        raise _two_adapters(model.id, model.adapter)
    return f"{base}+{own}"


def pins_of(model: ModelConfig, commit: str) -> Pins:
    """The pins under which the model's hub ids resolve as they did for `commit`."""
    if not model.adapter:
        return {_key("model", model): commit} if is_remote(model) else {}
    base, _, own = commit.partition("+")
    parts = (("model", model, base), ("adapter", _adapter(model), own))
    return {_key(kind, part): found for kind, part, found in parts if is_remote(part)}


def moved(model: ModelConfig, commit: str, id: str) -> ModelConfig:
    """The settings for a saved model that is now said to be at `id`.

    An adapter there takes the saved adapter's place, on the saved base if that is still to be had. A copy of
    the saved base keeps the saved adapter. Any other model is taken as it is.
    """
    if id == model.id:
        return model
    whole = replace(model, id=id, revision=None, adapter=None, adapter_revision=None)
    if not model.adapter:
        return whole
    as_base = replace(model, id=id, revision=None)
    as_adapter = replace(
        model, adapter=id, adapter_revision=model.adapter_revision if id == model.adapter else None
    )
    for candidate in (as_adapter, as_base):
        with suppress(UserError):
            if resolve_commit(candidate, pins_of(model, commit)) == commit:
                return candidate
    return whole


def read_config(model: ModelConfig, commit: str) -> dict[str, Any]:
    """The base model's config.json. Fails unless the weights are at hand or the hub would give them."""
    if in_memory.is_loaded(model):
        return in_memory.find(model)[0].model.config.to_dict()
    base, adapter = _parts(model, commit)
    folder = repository.with_config(*base, MODEL)
    if adapter:
        adapter_files.read_settings(repository.with_config(*adapter, ADAPTER), adapter[0].id)
    _own_adapter(folder, base, adapter)
    return model_files.read_config(folder)


def on_disk(model: ModelConfig, commit: str) -> Path | None:
    """The base model's folder, if loading it and its adapter needs no network."""
    if in_memory.is_loaded(model):
        return None
    with suppress(UserError):  # whatever is wrong with the files is reported by those who need them
        if (adapter := _separate_adapter(model, commit)) is None or repository.on_disk(*adapter, ADAPTER):
            return repository.on_disk(*_parts(model, commit)[0], MODEL)
    return None


def missing_weights(model: ModelConfig, commit: str) -> tuple[str, str] | None:
    """The id and commit of the base model, if it has yet to be downloaded."""
    with suppress(UserError):
        model, commit = _parts(model, commit)[0]
    return (model.id, commit) if is_remote(model) and not repository.on_disk(model, commit, MODEL) else None


def download(model: ModelConfig, commit: str) -> Path:
    """The folder that holds the base model at `commit`. It and its adapter are fetched if need be."""
    base, adapter = _parts(model, commit)
    if adapter:
        repository.download(*adapter, ADAPTER)
    return repository.download(*base, MODEL)


def has_adapter(model: ModelConfig, commit: str) -> bool:
    """Whether the model has an adapter, as far as can be told without a download."""
    folder = on_disk(model, commit)
    return "+" in commit or bool(folder and adapter_files.is_in(folder))


def adapter_folder(model: ModelConfig, commit: str, base_folder: Path) -> Path | None:
    """The folder of the adapter to apply to the weights in `base_folder`, if the model has one."""
    base, adapter = _parts(model, commit)
    own = _own_adapter(base_folder, base, adapter)
    return repository.download(*adapter, ADAPTER) if adapter else own


def _resolve_id(model: ModelConfig, pins: Pins) -> str:
    """The commit of `model.id` alone. It has two parts if that is an adapter on the hub."""
    model, key = ModelConfig(id=model.id, revision=model.revision), _key("model", model)
    if folder := local_folder(model):
        if adapter_files.is_alone_in(folder):
            raise UserError(f"{model.id} holds only an adapter, and a second cannot go on top of it.")
        return repository.resolve(model, MODEL)
    if key not in pins:
        pins.setdefault(key, _resolve_on_hub(model, pins))  # another thread may have been quicker
    return pins[key]


def _resolve_on_hub(model: ModelConfig, pins: Pins) -> str:
    """As in transformers, an adapter goes on the base that it names, even if it has weights beside it."""
    if not repository.has(model, ADAPTER):
        return repository.resolve(model, MODEL)
    own = repository.resolve(model, ADAPTER)
    base = _named_base(model, own)
    if base and is_remote(base) and base.id != model.id:
        with _as_base_of(model.id):
            if repository.has(base, ADAPTER):
                raise _two_adapters(base.id, model.id)
            return f"{_resolve_id(base, pins)}+{own}"
    if repository.has(model, MODEL):
        return own
    raise UserError(f"The adapter {model.id} names no base model on the hub: {_name_both(model.id)}.")


def _parts(model: ModelConfig, commit: str) -> tuple[_Part, _Part | None]:
    """The base model, and the adapter if it lies elsewhere."""
    adapter = _separate_adapter(model, commit)
    if adapter is None:
        return (model, commit), None
    model = spelled_out(model)
    base = ModelConfig(id=model.id, revision=model.revision) if model.adapter else _named_base(*adapter)
    assert base, "resolve_commit gives two parts only to an adapter that names its base"
    return (base, commit.partition("+")[0]), adapter


def _separate_adapter(model: ModelConfig, commit: str) -> _Part | None:
    model, own = spelled_out(model), commit.partition("+")[2]
    if model.adapter:
        return _adapter(model), own
    return (model, own) if own and is_remote(model) else None


def _own_adapter(folder: Path, base: _Part, other: _Part | None) -> Path | None:
    """The base model's folder, if an adapter lies beside the weights."""
    if not adapter_files.is_in(folder):
        return None
    if other and other[0].id != base[0].id:
        raise _two_adapters(base[0].id, other[0].id)
    if not is_remote(base[0]):
        repository.resolve(base[0], ADAPTER)  # refuses half of an adapter
    adapter_files.read_settings(folder, base[0].id)
    return folder


def _adapter(model: ModelConfig) -> ModelConfig:
    assert model.adapter
    return ModelConfig(id=model.adapter, revision=model.adapter_revision)


def _named_base(adapter: ModelConfig, commit: str) -> ModelConfig | None:
    folder = repository.with_config(adapter, commit, ADAPTER)
    return adapter_files.named_base(adapter_files.read_settings(folder, adapter.id))


def _key(kind: str, model: ModelConfig) -> str:
    return f"{kind} {model.id}@{model.revision or ''}"


def _name_both(adapter: str) -> str:
    return f"set model.id to the base model, and model.adapter={adapter}"


def _two_adapters(base: str, adapter: str) -> UserError:
    return UserError(
        f"{base} has an adapter of its own, and {adapter} would be a second: name a base model without one, "
        "or merge the first into it with peft's merge_and_unload."
    )


@contextmanager
def _as_base_of(adapter: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(
            f"{error} It is the base of the adapter {adapter}: if it is elsewhere, {_name_both(adapter)}."
        ) from error
