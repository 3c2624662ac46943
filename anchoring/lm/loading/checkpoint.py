"""A model at one commit. Its tokenizer and its weights each load when first needed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig, PreTrainedConfig

from anchoring import progress
from anchoring.config import Device, ModelConfig, PromptConfig
from anchoring.errors import UserError, first_line
from anchoring.lm.engine import cpu
from anchoring.lm.engine.architecture import context_length
from anchoring.lm.engine.decoder import Decoder
from anchoring.lm.engine.verification import verified_decoder
from anchoring.lm.loading import adapters, gpus, hub, in_memory, memory, model_files, quantization
from anchoring.lm.loading.fingerprint import snapshot
from anchoring.lm.loading.loaded import end_tokens
from anchoring.lm.loading.memory import GIB, Footprint, Lengths, Workload
from anchoring.lm.loading.planner import DoesNotFit, Placement, choose_dtype, place
from anchoring.lm.loading.quiet import without_bars
from anchoring.lm.loading.sharding import Skeleton

logger = logging.getLogger(__name__)


def resolve_device(device: Device) -> torch.device:
    if device == "cpu":
        return torch.device("cpu")
    if gpu := gpus.first():
        return gpu
    if device == "cuda":
        remedy = gpus.why_no_gpu() or "Check the node with `anchoring doctor`, or set device=cpu."
        raise UserError(f"This job needs a GPU and torch finds none. {remedy}")
    gpus.warn_of_unusable_gpu()
    return torch.device("cpu")


def resolve_dtype(dtype: str, device: torch.device) -> str:
    return choose_dtype(dtype, has_bfloat16=gpus.has_bfloat16(device))


def adopt(model: Any, batch_tokens: int | None = None) -> Decoder:
    """Tune a loaded transformers model for its device, and check that the knockout reaches it."""
    quantization.round_only_weights(model)
    devices = {weight.device.type for weight in model.parameters()}
    if devices == {"cpu"}:
        cpu.reuse_freed_memory()
        if model.dtype == torch.float32 and cpu.prefers_onednn():
            cpu.use_onednn(model)
    return verified_decoder(model, batch_tokens)


@dataclass
class _CachedModel:
    """A model that has been loaded from its files, and what its place on the GPUs was planned from."""

    model: Any
    workload: Workload
    free: dict[int, int]
    """`Checkpoint._free_gpus` before it loaded; empty on a CPU."""
    placement: Placement | None
    offloaded: TemporaryDirectory[str] | None
    snapshot: str = ""
    """Of the model when its last job began. No later job may inherit what a plug-in has done to it."""


@dataclass
class Checkpoint:
    """A model from the hub or a folder, or the borrowed one that `model.id` names (see `in_memory`)."""

    model: ModelConfig
    commit: str
    device: torch.device
    dtype: str
    batch_tokens: int | None = None
    gradients: bool = False
    """Whether to leave room on the GPUs for a backward pass."""
    scratch: Path | None = None
    """Where offloaded weights go."""
    loading: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Entered while the weights load."""
    prompt: PromptConfig = field(default_factory=PromptConfig)
    """Its lengths decide how much room the GPUs keep for generating."""
    lengths: Lengths = field(default_factory=Lengths)
    """Of the questions, for the same purpose. Set it before the weights load."""
    placement: Placement | None = field(default=None, init=False)
    """Set when the weights load onto GPUs, unless they are offloaded."""
    _offloaded: TemporaryDirectory[str] | None = field(default=None, init=False, repr=False)

    @property
    def identity(self) -> tuple[str, ...]:
        """What stands for the model in a cache key. The commit covers its adapter."""
        return self.commit, self.dtype, *filter(None, [self.model.quantization])

    @cached_property
    def folder(self) -> Path:
        return hub.download(self.model, self.commit)

    @cached_property
    def adapter_folder(self) -> Path | None:
        return hub.adapter_folder(self.model, self.commit, self.folder)

    @cached_property
    def tokenizer_folder(self) -> Path:
        """The adapter's if that has a tokenizer, which may have gained tokens or a chat template."""
        adapter = self.adapter_folder
        return adapter if adapter and model_files.has_tokenizer(adapter) else self.folder

    @cached_property
    def config(self) -> PreTrainedConfig:
        if self._borrowed:
            return self._borrowed.model.config
        return self._load(AutoConfig, self.folder)

    @property
    def depth(self) -> int:
        return self.config.get_text_config().num_hidden_layers

    @property
    def width(self) -> int:
        return self.config.get_text_config().hidden_size

    @cached_property
    def parameters(self) -> int:
        """How many weights the model has, with tied ones counted once. Counting them loads none."""
        return (self._borrowed or self._skeleton()).model.num_parameters()

    @property
    def context(self) -> int | None:
        return context_length(self.config)

    @cached_property
    def tokenizer(self) -> Any:
        if self._borrowed:
            tokenizer = self._borrowed.tokenizer
        else:  # an adapter's folder has no config, from which transformers learns the tokenizer's class
            tokenizer = self._load(AutoTokenizer, self.tokenizer_folder, config=self.config)
        if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise UserError(f"{self.model.id} has no tokenizer that gives offsets: add its tokenizer.json.")
        return tokenizer

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        """The tokens that end a response. The checkpoint's other generation settings are ignored."""
        if self._borrowed:
            return self._borrowed.end_tokens
        folders = filter(None, (self.adapter_folder, self.folder))
        source = next((folder for folder in folders if (folder / "generation_config.json").exists()), None)
        settings = self._load(GenerationConfig, source) if source else self.config.get_text_config()
        return end_tokens(settings, self.tokenizer)

    @cached_property
    def decoder(self) -> Decoder:
        with self.loading(), progress.part(0, 0):  # the passes that check the model are no stage's work
            if self._borrowed:
                return adopt(self._borrowed.model, self.batch_tokens)
            key = (self.identity, self.device, self.model.gpus, self.model.offload)
            if not (loaded := self._reused(in_memory.cached_model(key))):
                in_memory.clear_cache()
                loaded = self._load_anew()
            self._offloaded = loaded.offloaded  # the folder must last as long as the model
            decoder = adopt(
                loaded.model, self.placement.batch_tokens if self.placement else self.batch_tokens
            )
            if self.placement:
                decoder.generation_tokens = self.placement.generation_tokens
            loaded.snapshot = snapshot(loaded.model)
            in_memory.cache_model(key, loaded)
            return decoder

    def require_room(self) -> None:
        """Raise `DoesNotFit` unless this model could replace those in memory, on at most `model.gpus`."""
        model = self._skeleton().footprint
        if self.device.type != "cpu":
            cards = list(self._free_gpus(once_unloaded=True).items())
            self._place(model, dict(cards[: self.model.gpus or None]))
            return
        # Converting a checkpoint holds its 16-bit weights too, and passes need room.
        needed, free = model.total_bytes * 3 // 2 + GIB // 2, gpus.free_host_bytes()
        if needed > free:
            raise DoesNotFit(
                f"{self.model.name} in {self.dtype} needs about {needed / GIB:.1f} GiB of host memory, "
                f"and {free / GIB:.1f} GiB is free",
                "Raise model.mem_gb, or use GPUs.",
            )

    def unload(self) -> None:
        """Unload the weights. Inside `in_memory.caching_model()` they stay until others are needed."""
        if self.__dict__.pop("decoder", None):
            in_memory.free_memory()

    @property
    def _borrowed(self) -> in_memory.Borrowed | None:
        return in_memory.find_borrowed(self.model) if in_memory.is_loaded(self.model) else None

    @property
    def _workload(self) -> Workload:
        lengths = self.lengths.within(self.config.to_dict())
        return Workload.of(self.prompt, self.batch_tokens, gradients=self.gradients, lengths=lengths)

    def _free_gpus(self, *, once_unloaded: bool = False) -> dict[int, int]:
        """The free bytes of each GPU by its number, in the order in which they are taken."""
        free = gpus.free_bytes(once_unloaded=once_unloaded)
        return {gpu: free[gpu] for gpu in gpus.freest_first(free, [self.device.index])}

    def _reused(self, earlier: _CachedModel | None) -> _CachedModel | None:
        """An earlier job's model, if it is unchanged and lies where a new load would put it."""
        if earlier is None or snapshot(earlier.model) != earlier.snapshot:
            return None
        self.placement = earlier.placement
        if earlier.free and earlier.workload != self._workload:
            try:
                self.placement = self._place(self._skeleton().footprint, earlier.free)
            except DoesNotFit:
                return None
            if earlier.placement is None or earlier.placement.layers != self.placement.layers:
                return None
        logger.info("%s is still loaded%s.", self.model.name, f": {self.placement}" if self.placement else "")
        return earlier

    def _load_anew(self) -> _CachedModel:
        free = {} if self.device.type == "cpu" else self._free_gpus()
        model = self._load_weights(free)
        return _CachedModel(model, self._workload, free, self.placement, self._offloaded)

    def _load_weights(self, free: dict[int, int]) -> Any:
        memory.require_loadable(self.model, self.config.to_dict(), adapter=bool(self.adapter_folder))
        with self._explained():
            rounding = quantization.loading_options(self.model, self.config, self.dtype)
        with adapters.without_adapter(self.folder) as folder:
            model, report = self._load(
                AutoModelForCausalLM,
                folder,
                dtype=self.dtype,
                output_loading_info=True,
                # On a GPU transformers would otherwise fetch unpinned kernels from the hub, chosen for
                # inference only, and run them in place of the model's own layers.
                use_kernels=False,
                **rounding,
                **self._plan_loading(free),
            )
        if missing := sorted(report["missing_keys"]):  # transformers would fill them at random
            raise UserError(
                f"{self.model.id} lacks {len(missing)} weights, such as {missing[0]}: "
                "use a whole checkpoint of a causal language model."
            )
        if self.adapter_folder is None:
            return model
        return adapters.apply(model, self.adapter_folder, self.model.adapter or self.model.id)

    @property
    def _quantized(self) -> bool:
        return memory.format_in_memory(self.config.to_dict(), self.model.quantization) is not None

    def _skeleton(self) -> Skeleton:
        with self._explained():
            return Skeleton(self.config, getattr(torch, self.dtype), self.model.quantization)

    def _place(self, model: Footprint, free: dict[int, int]) -> Placement:
        name = f"{self.model.name} in {self.dtype}"
        return place(model, self._workload, list(free.values()), gpus=self.model.gpus, name=name)

    def _plan_loading(self, free: dict[int, int]) -> dict[str, Any]:
        """Set `placement`, and return the options that make `from_pretrained` follow it."""
        self.placement, self._offloaded = None, None
        if self.device.type == "cpu":  # left to itself, transformers puts quantised weights on any GPU
            return {"device_map": {"": "cpu"}} if self._quantized else {}
        skeleton = self._skeleton()
        try:
            self.placement = self._place(skeleton.footprint, free)
        except DoesNotFit as misfit:
            if not self.model.offload or self._quantized:
                raise
            logger.warning("%s, so some weights are offloaded, which is slow.", misfit.reason)
            reserve = skeleton.footprint.working_bytes(len(skeleton.layers) // len(free), self._workload)
            device_map = skeleton.offloading_map([size - min(reserve, size // 2) for size in free.values()])
        else:
            logger.info("%s: %s.", self.model.name, self.placement)
            device_map = skeleton.device_map(self.placement.layers)
        # The plan counts GPUs in the order of `free`. To accelerate, a bare number means a CUDA device.
        devices = [gpu if self.device.type == "cuda" else f"{self.device.type}:{gpu}" for gpu in free]
        device_map = {name: devices[at] if isinstance(at, int) else at for name, at in device_map.items()}
        if "disk" not in device_map.values():
            return {"device_map": device_map}
        self._offloaded = TemporaryDirectory(prefix="offload-", dir=self.scratch)
        return {"device_map": device_map, "offload_folder": self._offloaded.name}

    def _load(self, kind: Any, folder: Path, **options: Any) -> Any:
        if kind is not GenerationConfig:
            options["trust_remote_code"] = False
        with without_bars(), self._explained():
            return kind.from_pretrained(folder, **options)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (UserError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            reason = first_line(error)
            raise UserError(
                f"Cannot load {self.model.id} ({reason}): model.id must be a causal language model that "
                "transformers supports, with its tokenizer and safetensors weights."
            ) from error
