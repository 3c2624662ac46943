"""The settings of torch that hold for a whole process, and that a job's speed and results depend on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_MATRIX_PRODUCTS: tuple[Any, ...] = (
    torch.backends.cuda.matmul,
    torch.backends.mkldnn.matmul,  # type: ignore[attr-defined]
)


def apply() -> None:
    """Use only the cores that this process was given, and compute float32 in full.

    More threads would slow it many times over. Training scripts and NVIDIA's containers often let float32
    products round to TF32 or bfloat16, which would add noise to the probes and to float32 models.
    """
    limits = [torch.get_num_threads()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    if allotted := os.environ.get("SLURM_CPUS_PER_TASK"):
        limits.append(int(allotted))
    torch.set_num_threads(min(limits))
    for products in _MATRIX_PRODUCTS:
        products.fp32_precision = "ieee"


@contextmanager
def applied() -> Iterator[None]:
    """As `apply`, and the caller's settings come back at the end."""
    threads, precisions = torch.get_num_threads(), [one.fp32_precision for one in _MATRIX_PRODUCTS]
    try:
        apply()
        yield
    finally:
        torch.set_num_threads(threads)
        for products, precision in zip(_MATRIX_PRODUCTS, precisions, strict=True):
            products.fp32_precision = precision
