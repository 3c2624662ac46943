"""Simulated accelerators, for testing on a CPU what only goes wrong on several GPUs.

A tensor on `sim:0` or `sim:1` is a wrapper on torch's PrivateUse1 backend that holds a CPU tensor. As on
CUDA, an operation on tensors of two devices raises, and so does `.numpy()`. The values are the CPU's.

    with simulated_gpus() as counts:
        ran = lab.run("device=cuda", "model.gpus=2", "name=split", f"cache_dir={tmp_path}")
    counts.operations, counts.syncs, counts.bytes_moved, counts.followed_bytes
"""

import os
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from anchoring.lm.loading import gpus

KIND = "sim"
CPU = torch.device("cpu")
aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_WAITS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2, aten.equal}
_GATHERS = {aten.index, aten.index_select, aten.gather}
_SCATTERS = {aten.index_put_, aten._index_put_impl_, aten.index_copy_}
_COPIES = {aten._to_copy, aten.copy_, aten.clone, aten.cat} | _GATHERS | _SCATTERS
_FUSED_ATTENTION = torch.nn.functional.scaled_dot_product_attention


@dataclass
class Counts:
    """What ran on the simulated devices."""

    operations: Counter = field(default_factory=Counter)
    """By name. Views are left out, since they launch no kernel."""
    on_device: Counter = field(default_factory=Counter)
    """The same operations, by the device's index."""
    syncs: int = 0
    """How often the host had to wait for a device: for a value, a shape that depends on values, or a copy.

    As on CUDA, a copy from the host waits too, unless it is `non_blocking`, and so do indices on the host.
    """
    bytes_moved: Counter = field(default_factory=Counter)
    """By source and destination, such as ("cpu", "sim:0")."""
    followed_bytes: int = 0
    """The bytes that were read or written of the tensors given to `follow`, and of their copies."""

    def clear(self):
        self.__init__()


def follow(tensor):
    """Count the traffic of this tensor, of its views, and of every tensor that it is copied into."""
    tensor.held.untyped_storage().followed = True


def _is_followed(tensor):
    return type(tensor) is OnDevice and hasattr(tensor.held.untyped_storage(), "followed")


def _count_followed(counts, op, args, inputs, result):
    if not any(map(_is_followed, inputs)):
        return
    if op in _COPIES:  # it reads and writes only as many numbers as it copies
        source = args[-1 if op is aten.index_copy_ else 2] if op in _SCATTERS else result
        read = next(one for one in reversed(inputs) if _is_followed(one))
        counts.followed_bytes += source.numel() * (read.element_size() + result.element_size())
        follow(result)
    elif op is aten.new_zeros:
        counts.followed_bytes += result.numel() * result.element_size()
    elif op is not aten.new_empty:
        counts.followed_bytes += sum(one.numel() * one.element_size() for one in inputs if _is_followed(one))


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values, device=None, requires_grad=False):
        if device is None:  # accelerate makes an offloaded parameter anew by calling its type
            return torch.nn.Parameter(values, requires_grad)
        wrapper = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=device
        )
        wrapper.held, wrapper.place = values, device
        return wrapper

    def __init__(self, *_, **__):
        pass

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(Counts(), func, args, kwargs or {})

    def __repr__(self):
        return f"{self.held!r} on {self.device}"

    def data_ptr(self):  # accelerate recognises tied weights by it
        return self.held.data_ptr()

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        return self.detach().cpu().numpy()


class _Devices(TorchDispatchMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(self.counts, func, args, kwargs or {})


def _run(counts, func, args, kwargs):
    target, op = kwargs.get("device"), func.overloadpacket
    if target is not None and target.type == KIND:
        target, kwargs = torch.device(KIND, target.index or 0), kwargs | {"device": CPU}
    tensors = []
    plain_args = _unwrap(args, tensors)
    plain_kwargs = {name: _unwrap(value, tensors) for name, value in kwargs.items()}
    own = {tensor.place for tensor in tensors if type(tensor) is OnDevice}
    if not own and (target is None or target.type != KIND):
        return func(*args, **kwargs)

    if op in (aten._to_copy, aten.copy_):
        source = args[op is aten.copy_]
        target = args[0].device if op is aten.copy_ else target or source.device
        if source.device != target:
            counts.bytes_moved[str(source.device), str(target)] += source.numel() * source.element_size()
            unhurried = kwargs.get("non_blocking") or (op is aten.copy_ and any(args[2:]))
            counts.syncs += target == CPU or (source.device == CPU and not unhurried)
    else:
        if len(own) > 1 or any(type(tensor) is not OnDevice for tensor in tensors):
            _require_one_device(func, args, tensors)
        target = target or own.pop()
        indices = [at for at in args[1] if at is not None] if op in _INDEXING else []
        counts.syncs += op in _WAITS or any(at.dtype == torch.bool or at.device == CPU for at in indices)
    if not func.is_view:
        counts.operations[op.__name__] += 1
        counts.on_device[target.index] += target.type == KIND

    result = func(*plain_args, **plain_kwargs)
    if target.type != KIND:
        return result
    if not func._schema.is_mutable or result is None:
        result = _wrap(result, target)
    elif torch.Tag.inplace_view in func.tags:
        return return_and_correct_aliasing(func, args, kwargs, _wrap(result, target))
    else:
        result = kwargs.get("out", args[0])
    if not func.is_view and op is not aten._unsafe_view:
        _count_followed(counts, op, args, tensors, result)
    return result


def _attend_fused(counts, *args, **kwargs):
    """One operation, as on a GPU. For a backend that it does not know, torch would write attention out."""
    if type(args[0]) is not OnDevice or any(one.requires_grad for one in args[:3]):
        return _FUSED_ATTENTION(*args, **kwargs)
    return _run(counts, aten.scaled_dot_product_attention.default, args, kwargs)


def _unwrap(value, tensors):
    """`value` with CPU tensors in place of wrappers. Adds each tensor that it meets to `tensors`."""
    if type(value) in (list, tuple):
        return [_unwrap(part, tensors) for part in value]
    if isinstance(value, torch.Tensor):
        tensors.append(value)
    return value.held if type(value) is OnDevice else value


def _wrap(value, device):
    if isinstance(value, list | tuple):
        return type(value)([_wrap(part, device) for part in value])
    return OnDevice(value, device) if isinstance(value, torch.Tensor) else value


def _require_one_device(func, args, tensors):
    """CUDA's rule: only a CPU scalar, or CPU indices into a device's tensor, may come from elsewhere."""
    indices = args[1] if func.overloadpacket in _INDEXING else ()
    devices = {
        tensor.device
        for tensor in tensors
        if isinstance(tensor, OnDevice)
        or (tensor.dim() and not any(tensor is index for index in indices))
        or (tensor is args[0] and func._schema.is_mutable)
    }
    if len(devices) > 1:
        found = " and ".join(sorted(map(str, devices)))
        raise RuntimeError(f"Expected all tensors to be on the same device, but {func} got {found}")


@cache
def _register():
    """torch cannot undo this, so the backend says that it is unavailable and nothing picks it by itself."""
    from torch.utils.backend_registration import _DummyBackendModule

    class Backend(_DummyBackendModule):
        def is_available(self):
            return False

    _setup_privateuseone_for_python_backend(KIND, Backend())


@contextmanager
def simulated_devices():
    """Inside, tensors and modules can move to "sim:0", "sim:1" and so on. Yields the `Counts`."""
    _register()
    counts = Counts()
    with ExitStack() as stack:
        # Otherwise `torch.tensor(..., device=...)` would pass the dispatch mode by.
        stack.callback(torch._C._set_only_lift_cpu_tensors, torch._C._only_lift_cpu_tensors())
        torch._C._set_only_lift_cpu_tensors(True)
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        fused = partial(_attend_fused, counts)
        stack.enter_context(patch.object(torch.nn.functional, "scaled_dot_product_attention", fused))
        stack.enter_context(_Devices(counts))
        yield counts


@contextmanager
def simulated_gpus(count=2, free_bytes=80 * 2**30):
    """Inside, a job with `device=cuda` is planned and loaded as on GPUs, over `model.gpus` of these."""
    with (
        simulated_devices() as counts,
        patch.object(gpus, "first", lambda: torch.device(KIND, 0)),
        patch.object(gpus, "free_bytes", lambda **_: [free_bytes] * count),
        patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"),  # a dispatch mode belongs to one thread
    ):
        yield counts
