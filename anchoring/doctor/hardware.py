"""The GPUs and their driver, and a tiny model's results on them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from anchoring.config import Device
from anchoring.config.model import Quantization
from anchoring.doctor.checks import Finding, attempt
from anchoring.lm.engine import torch_settings
from anchoring.lm.loading import gpus
from anchoring.lm.loading.checkpoint import resolve_dtype
from anchoring.lm.trial import Trial
from anchoring.probes.crossfit import fit_probe

TOLERANCE = {"float32": 1e-3, "float16": 0.02, "bfloat16": 0.1}
"""The relative error allowed for rounding. On a CPU it reaches 0.003 in float16 and 0.03 in bfloat16."""
_WEIGHT_TOLERANCE = {"8bit": 0.02, "8bit_rows": 0.02, "4bit": 0.15}
_PROBE_TOLERANCE = 0.02
"""Probes are fitted in float32 whatever the model's dtype, and their solver stops this early."""
_REMEDY = "Try model.dtype=float32, another node or another build of torch, and trust no result from here."


def check_hardware(
    device: Device, dtypes: Sequence[str], bits: Quantization | None = None
) -> Iterator[Finding]:
    gpu = None if device == "cpu" else gpus.first()
    if device == "cpu":
        yield Finding("ok", "GPU", "not used, since device=cpu")
    else:
        yield from attempt("GPU", partial(check_gpus, required=device == "cuda"), "Try another node.")
    if gpu is None and device == "cuda":
        return
    place = gpu or torch.device("cpu")
    with torch_settings.applied():
        for dtype in dict.fromkeys(resolve_dtype(dtype, place) for dtype in dtypes):
            for quantization in dict.fromkeys((None, bits)):
                yield from attempt("tiny model", partial(_check_trial, place, dtype, quantization), _REMEDY)


def check_gpus(*, required: bool) -> Iterator[Finding]:
    build = f"torch is built for CUDA {torch.version.cuda}" if torch.version.cuda else "torch has no CUDA"
    if gpus.first() is None:
        if reason := gpus.why_no_gpu():
            yield Finding("fail", "GPU", reason)
        else:
            remedy = (
                "Use a GPU node (launcher=slurm checks one), check CUDA_VISIBLE_DEVICES, or set device=cpu."
            )
            yield Finding("fail" if required else "warn", "GPU", f"None is visible, and {build}. {remedy}")
        return
    yield _check_driver(build)
    for index, free in enumerate(gpus.free_bytes()):
        card = torch.cuda.get_device_properties(index)
        text = f"{card.name}, {free / 2**30:.1f} of {card.total_memory / 2**30:.1f} GB free"
        if free < 0.8 * card.total_memory:
            yield Finding("warn", f"GPU {index}", f"{text}: `nvidia-smi` shows what else is using it.")
        else:
            yield Finding("ok", f"GPU {index}", text)


def _check_driver(build: str) -> Finding:
    """torch has found a GPU, so a doubt is a warning: the tiny model shows whether it works."""
    try:
        listed = gpus.find_gpus()
    except gpus.DriverError as error:
        return Finding("warn", "driver", f"{build}, and nvidia-smi fails ({error}): have the driver checked.")
    if listed and (reason := gpus.mismatch(listed)):
        return Finding("warn", "driver", reason)
    return Finding("ok", "driver", f"{listed[0].driver if listed else 'version unknown'}, and {build}")


def _check_trial(device: torch.device, dtype: str, bits: Quantization | None) -> Iterator[Finding]:
    with TemporaryDirectory() as folder:
        trial = Trial(Path(folder), device, dtype, bits)
        kind = f"{dtype} with {bits} weights" if bits else dtype
        yield Finding("ok", "tiny model", f"in {kind} on {', '.join(sorted(map(str, trial.devices)))}")
        if bits:
            yield from _compare("weights", lambda: trial.weight_error, _WEIGHT_TOLERANCE[bits])
        for subject, measure, limit in (
            ("generation", trial.generation_error, TOLERANCE[dtype]),
            ("knockout", trial.knockout_error, TOLERANCE[dtype]),
            ("gradient", trial.gradient_error, TOLERANCE[dtype]),
            ("probe", partial(_probe_error, trial), _PROBE_TOLERANCE),
        ):
            yield from attempt(subject, partial(_compare, subject, measure, limit), _REMEDY)


def _compare(subject: str, measure: Callable[[], float], limit: float) -> Iterator[Finding]:
    error = measure()
    text = f"differs from the reference by {error:.1e} of its size (at most {limit:g})"
    yield Finding("ok", subject, text) if error <= limit else Finding("fail", subject, f"{text}. {_REMEDY}")


def _probe_error(trial: Trial) -> float:
    """One fold's held-out logits, against scikit-learn's. The labels are a function of the activations."""
    activations = trial.activations(200)
    features, folds, c = activations.float().cpu(), torch.arange(200) % 4, 0.1
    labels = features[:, 0] > features[:, 0].median()
    found = fit_probe(activations, labels, folds, c).logits(features, folds)[folds == 0]
    reference = make_pipeline(StandardScaler(), LogisticRegression(C=c, class_weight="balanced", tol=1e-8))
    reference.fit(features[folds != 0].double().numpy(), labels[folds != 0].numpy())
    expected = torch.tensor(reference.decision_function(features[folds == 0].double().numpy()))
    return float((found - expected).norm() / expected.norm())
