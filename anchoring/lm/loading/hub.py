"""Finding a model's weights and its PEFT adapter, on the hub or in folders. Imports no torch.

Where the two lie apart, the model's commit is `<base's commit>+<adapter's commit>`. Whatever is named, pinned
or cached by commit therefore covers both.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from anchoring.config import ModelConfig
from anchoring.errors import UserError
from anchoring.lm.loading import in_memory, model_files
from anchoring.lm.loading.model_files import ADAPTER, MODEL
from anchoring.lm.loading.repository import Repository

Pins = dict[str, str]
"""The commit that each hub id and revision stands for."""


def local_folder(model: ModelConfig) -> Path | None:
    """The folder that `model.id` names, whether or not it exists; None for any other id."""
    return Repository(MODEL, model.id).folder


def is_remote(model: ModelConfig) -> bool:
    """Whether the model comes from the hub, and is neither a folder nor already loaded."""
    return not in_memory.is_loaded(model) and not local_folder(model)


def split_adapter_from_base(model: ModelConfig) -> ModelConfig:
    """If `model.id` is a folder with only an adapter: the same model, as its base and `model.adapter`."""
    folder = local_folder(model)
    if model.adapter or not folder or not model_files.has_only_adapter(folder):
        return model
    adapter = Repository(ADAPTER, model.id, model.revision)
    adapter.resolve()  # refuses a missing file or a revision
    base = _trained_on(adapter)
    if base is None:
        raise UserError(f"The adapter {model.id} does not name its base model: {_name_both(model.id)}.")
    revision = None if base.folder else base.revision
    return replace(model, id=base.id, revision=revision, adapter=model.id, label=model.name)


def resolve_commit(model: ModelConfig, pins: Pins | None = None) -> str:
    """The hub commit that `model.revision` names now, or a fingerprint of a folder or a loaded model.

    A hub id that is in `pins` is not looked up again, and any other is added to them.
    """
    if in_memory.is_loaded(model):
        return in_memory.find_borrowed(model).fingerprint
    model, pins = split_adapter_from_base(model), {} if pins is None else pins
    base = Repository(MODEL, model.id, model.revision)
    if not model.adapter:
        return _pinned_commit(base, pins)
    adapter = Repository(ADAPTER, model.adapter, model.adapter_revision)
    adapter_commit = _pinned_commit(adapter, pins)
    with _as_base_of(adapter):
        if base.folder and model_files.has_only_adapter(base.folder):
            raise UserError(f"{base.id} holds only an adapter, and a second cannot go on top of it.")
        base_commit = _pinned_commit(base, pins)
    if "+" in base_commit:
        raise _two_adapters(base, adapter)
    return f"{base_commit}+{adapter_commit}"


def pins_of(model: ModelConfig, commit: str) -> Pins:
    """The pins under which the model's hub ids resolve as they did for `commit`."""
    if not model.adapter:
        return {_pin_key(Repository(MODEL, model.id, model.revision)): commit} if is_remote(model) else {}
    parts = zip(_repositories(model, commit), commit.split("+"), strict=False)
    return {_pin_key(part): part_commit for part, part_commit in parts if part and not part.folder}


def moved(model: ModelConfig, commit: str, id: str) -> ModelConfig:
    """The settings for a saved model that is now said to be at `id`.

    An adapter there takes the saved adapter's place, on the saved base if that is still available. A copy of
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
    """The base model's config.json. Fails unless the weights are on disk or the hub would give them."""
    if in_memory.is_loaded(model):
        return in_memory.find_borrowed(model).model.config.to_dict()
    base, adapter = _repositories(model, commit)
    folder = base.config_folder()
    if adapter:
        model_files.read_adapter_settings(adapter.config_folder(), adapter.id)
    _check_adapter_beside_weights(folder, base, adapter)
    if base.folder and not adapter and model_files.has_adapter(folder):
        raise UserError(
            f"{base.id} holds both weights and an adapter, which may be merged into them already. If it is, "
            f"move the adapter's files out; if not, add model.adapter={base.id}."
        )
    return model_files.read_config(folder, MODEL)


def on_disk(model: ModelConfig, commit: str) -> Path | None:
    """The base model's folder, if loading it and its adapter needs no network."""
    if in_memory.is_loaded(model):
        return None
    with suppress(UserError):  # whatever is wrong with the files is reported when they are read
        # A hub adapter must be on disk to tell its base without a request.
        if (adapter := _separate_adapter(model, commit)) is None or adapter.on_disk():
            return _repositories(model, commit)[0].on_disk()
    return None


def missing_weights(model: ModelConfig, commit: str) -> tuple[str, str] | None:
    """The id and commit of the base model, if it has yet to be downloaded."""
    if in_memory.is_loaded(model):
        return None
    base = Repository(MODEL, model.id, model.revision, commit)
    with suppress(UserError):
        base, _ = _repositories(model, commit)
    return None if base.folder or base.on_disk() else (base.id, commit.partition("+")[0])


def download(model: ModelConfig, commit: str) -> Path:
    """The folder that holds the base model at `commit`. It and its adapter are fetched if need be."""
    base, adapter = _repositories(model, commit)
    if adapter:
        adapter.download()
    return base.download()


def has_adapter(model: ModelConfig, commit: str) -> bool:
    """Whether the model has an adapter, as far as can be told without a download."""
    folder = on_disk(model, commit)
    return "+" in commit or bool(folder and model_files.has_adapter(folder))


def adapter_folder(model: ModelConfig, commit: str, base_folder: Path) -> Path | None:
    """The folder of the adapter to apply to the weights in `base_folder`, if the model has one."""
    base, adapter = _repositories(model, commit)
    _check_adapter_beside_weights(base_folder, base, adapter)
    if adapter:
        return adapter.download()
    return base_folder if model_files.has_adapter(base_folder) else None


def _pinned_commit(repo: Repository, pins: Pins) -> str:
    if repo.folder:
        return repo.resolve()
    key = _pin_key(repo)
    if key not in pins:
        commit = _resolve_hub_model(repo, pins) if repo.kind is MODEL else repo.resolve()
        pins.setdefault(key, commit)  # another thread may have been quicker
    return pins[key]


def _pin_key(repo: Repository) -> str:
    return f"{repo.kind.noun} {repo.id}@{repo.revision or ''}"


def _resolve_hub_model(repo: Repository, pins: Pins) -> str:
    """The commit of a hub `model.id`, which has two parts if the repository holds an adapter.

    As in transformers, the adapter goes on the base that it names, even if it has weights beside it.
    """
    adapter = replace(repo, kind=ADAPTER)
    if not adapter.is_on_hub():
        return repo.resolve()
    commit = adapter.resolve()
    base = _trained_on(replace(adapter, commit=commit))
    if base and not base.folder and base.id != repo.id:
        with _as_base_of(adapter):
            if replace(base, kind=ADAPTER).is_on_hub():
                raise _two_adapters(base, adapter)
            return f"{_pinned_commit(base, pins)}+{commit}"
    if repo.is_on_hub():
        return commit
    raise UserError(f"The adapter {repo.id} names no base model on the hub: {_name_both(repo.id)}.")


def _repositories(model: ModelConfig, commit: str) -> tuple[Repository, Repository | None]:
    """The base model, and the adapter if it lies elsewhere, each at its part of `commit`."""
    model = split_adapter_from_base(model)
    adapter = _separate_adapter(model, commit)
    base = (
        _trained_on(adapter) if adapter and not model.adapter else Repository(MODEL, model.id, model.revision)
    )
    assert base, "resolve_commit gives two parts only to an adapter that names its base"
    return replace(base, commit=commit.partition("+")[0]), adapter


def _separate_adapter(model: ModelConfig, commit: str) -> Repository | None:
    model, commit = split_adapter_from_base(model), commit.partition("+")[2]
    if model.adapter:
        return Repository(ADAPTER, model.adapter, model.adapter_revision, commit)
    return Repository(ADAPTER, model.id, model.revision, commit) if commit and is_remote(model) else None


def _trained_on(adapter: Repository) -> Repository | None:
    """The base model that the adapter's settings name."""
    settings = model_files.read_adapter_settings(adapter.config_folder(), adapter.id)
    id, revision = settings.get("base_model_name_or_path"), settings.get("revision")
    if not id or not isinstance(id, str):
        return None
    return Repository(MODEL, id, revision if isinstance(revision, str) else None)


def _check_adapter_beside_weights(folder: Path, base: Repository, other: Repository | None) -> None:
    """Refuse an adapter in the base model's folder that is incomplete, unsupported, or one of two."""
    if not model_files.has_adapter(folder):
        return
    if other and other.id != base.id:
        raise _two_adapters(base, other)
    if base.folder:
        replace(base, kind=ADAPTER).resolve()
    model_files.read_adapter_settings(folder, base.id)


def _name_both(adapter: str) -> str:
    return f"set model.id to the base model, and model.adapter={adapter}"


def _two_adapters(base: Repository, adapter: Repository) -> UserError:
    return UserError(
        f"{base.id} has an adapter of its own, and {adapter.id} would be a second: name a base model without "
        "one, or merge the first into it with peft's merge_and_unload."
    )


@contextmanager
def _as_base_of(adapter: Repository) -> Iterator[None]:
    """Add to an error about a base model which adapter asked for it."""
    try:
        yield
    except UserError as error:
        raise UserError(
            f"{error} It is the base of the adapter {adapter.id}: "
            f"if it is elsewhere, {_name_both(adapter.id)}."
        ) from error
