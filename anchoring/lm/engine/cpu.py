"""Getting the most from a CPU."""

import ctypes
import os
import platform
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def reuse_freed_memory() -> None:
    """Make glibc keep freed memory. By default it returns large tensors to the kernel, which is slow."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # The larger size holds the logits of a generation step. Older versions of glibc refuse it.
        for megabytes in (32, 128):
            libc.mallopt(_M_MMAP_THRESHOLD, megabytes * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)


def prefers_onednn() -> bool:
    """Whether this is an AMD processor with AVX-512, which torch's default library, MKL, leaves unused."""
    cpuinfo = Path("/proc/cpuinfo")
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and cpuinfo.exists()
        and "AuthenticAMD" in cpuinfo.read_text()
    )


def use_onednn(model: nn.Module) -> None:
    """Send a frozen float32 model's linear layers through oneDNN."""
    # oneDNN caches a kernel of about 0.6 MB for each input shape, and by default up to 1,024 of them.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _OneDnnLinear


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return onednn_linear(gradient, ctx.weight.T), None, None


class _OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        linear = _FrozenLinear.apply if input.requires_grad else onednn_linear
        return linear(input, self.weight, self.bias)
