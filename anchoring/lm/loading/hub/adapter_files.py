"""What the files of a PEFT adapter say. Imports neither torch nor peft."""

from pathlib import Path
from typing import Any

from anchoring.config import ModelConfig
from anchoring.errors import UserError
from anchoring.lm.loading.hub import model_files

_BY_PEFT_TYPE = {
    "ADAPTION_PROMPT": "it adds attention of its own, which no knockout would reach",
    "POLY": "it needs a task's id with each input",
    "SHADOW": "it runs a second network beside the model",
    "XLORA": "it runs the model twice for each input",
}
_BY_SETTING = {
    "num_virtual_tokens": "it adds virtual tokens before the prompt",
    "alora_invocation_tokens": "it acts only after certain tokens",
    "layer_replication": "it repeats layers of its base model",
}


def is_in(folder: Path) -> bool:
    """Whether the folder holds an adapter, or part of one."""
    return any(
        (folder / name).is_file() for name in (model_files.ADAPTER_CONFIG, *model_files.ADAPTER_WEIGHTS)
    )


def is_alone_in(folder: Path) -> bool:
    """Whether the folder holds an adapter and no weights of a base model."""
    return is_in(folder) and not any((folder / name).is_file() for name in model_files.WEIGHTS)


def read_settings(folder: Path, name: str) -> dict[str, Any]:
    """The adapter_config.json of the adapter called `name`, which must be of a kind that can be studied."""
    settings = model_files.read_object(folder / model_files.ADAPTER_CONFIG)
    require_supported(settings, name)
    return settings


def require_supported(settings: dict[str, Any], name: str) -> None:
    """Refuse an adapter that does more than change the model's layers in place."""
    kind, task = (getattr(value, "value", value) for value in map(settings.get, ("peft_type", "task_type")))
    if not isinstance(kind, str):
        raise UserError(f"The adapter {name} has no peft_type: name one that peft's save_pretrained wrote.")
    reason = _BY_PEFT_TYPE.get(kind) or next(
        (why for key, why in _BY_SETTING.items() if settings.get(key)), None
    )
    if task not in (None, "CAUSAL_LM"):
        reason = f"it was trained for {task}, and not to generate text"
    if reason:
        raise UserError(
            f"The adapter {name} ({kind}) cannot be studied, because {reason}: choose one that changes the "
            "weights of a causal language model, such as LoRA, DoRA or IA3."
        )


def named_base(settings: dict[str, Any]) -> ModelConfig | None:
    """The model that the adapter says it was trained on."""
    id, revision = settings.get("base_model_name_or_path"), settings.get("revision")
    if not id or not isinstance(id, str):
        return None
    return ModelConfig(id=id, revision=revision if isinstance(revision, str) else None)
