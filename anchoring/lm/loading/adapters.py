"""Applying a PEFT adapter to a model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from anchoring.errors import UserError
from anchoring.lm.loading import model_files

log = logging.getLogger(__name__)


@contextmanager
def without_adapter(folder: Path) -> Iterator[Path]:
    """The folder, or links to all in it but an adapter.

    transformers would apply that adapter only if peft is installed, and then report none of the base model's
    missing weights.
    """
    if not model_files.has_adapter(folder):
        yield folder
        return
    with TemporaryDirectory(prefix="anchoring-") as links:
        for file in folder.absolute().iterdir():
            if file.name != model_files.ADAPTER.config:
                (Path(links) / file.name).symlink_to(file)
        yield Path(links)


def apply(model: Any, folder: Path, name: str) -> Any:
    """`model`, with the adapter in `folder` inside its layers.

    A LoRA adapter is merged into the weights where that changes nothing but rounding, and then costs no time.
    """
    from peft import PeftModel

    settings = model_files.read_adapter_settings(folder, name)
    try:
        _fit_vocabulary(model, folder)
        adapted = PeftModel.from_pretrained(
            model, str(folder), torch_device="cpu", strict_adapter_check="error"
        )
        merged = settings["peft_type"] == "LORA" and _can_merge(model)
        model = adapted.merge_and_unload() if merged else adapted.get_base_model()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # peft's, torch's or safetensors'
        reason = " ".join(str(error).split())[:300]
        raise UserError(
            f"Cannot apply the adapter {name} ({reason}): check that its files are whole, and that model.id "
            f"is the model that it was trained on (it names {settings.get('base_model_name_or_path')})."
        ) from error
    log.info("The adapter %s is %s the weights.", name, "merged into" if merged else "applied beside")
    return model


def _fit_vocabulary(model: Any, folder: Path) -> None:
    """An adapter that was trained with added tokens brings embeddings of another size."""
    from peft import load_peft_weights

    saved = load_peft_weights(str(folder), device="cpu")
    names = {module: name for name, module in model.named_modules()}

    def saved_rows(end: Any) -> set[int]:
        keys = (f"base_model.model.{names[end]}{inner}.weight" for inner in ("", ".base_layer"))
        return {len(saved[key]) for key in keys if key in saved}

    first, last = model.get_input_embeddings(), model.get_output_embeddings()
    # The adapter must fill both matrices, or the new rows of one would be random.
    either, both = saved_rows(first) | saved_rows(last), saved_rows(first) & saved_rows(last)
    for rows in (either if first.weight is last.weight else both) - {len(first.weight)}:
        model.resize_token_embeddings(rows, mean_resizing=False)


def _can_merge(model: Any) -> bool:
    """Not into quantised weights, which would round the adapter away, nor offloaded ones, nor tied ones."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    if getattr(model, "is_quantized", False) or any(weight.is_meta for weight in model.parameters()):
        return False
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    return not any(isinstance(part, BaseTunerLayer) for end in ends for part in end.modules())
