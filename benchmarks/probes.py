"""Peak memory of the probe stage at Llama-3-70B's shape, on synthetic activations in a real cache."""

import time
from collections.abc import Sequence
from tempfile import TemporaryDirectory

import torch
from transformers import LlamaConfig

from anchoring.config import Config, Device
from anchoring.lm.loading.checkpoint import Checkpoint, resolve_device
from anchoring.pipeline.activations import Activations
from anchoring.pipeline.probed import fit_probes
from anchoring.pipeline.workspace import Workspace
from anchoring.store.cache import Arrays
from benchmarks.memory import peak_gb

LAYERS, WIDTH, EXAMPLES = 80, 8192, 4000


def measure(device: Device) -> tuple[float, float]:
    """Seconds, and this process's peak in GB. It needs 5.3 GB of temporary disk."""
    torch.manual_seed(0)
    labels, folds = torch.rand(EXAMPLES) < 0.4, torch.arange(EXAMPLES) % 5
    factors = torch.randn(64, WIDTH) / torch.arange(1, 65)[:, None]

    def synthetic(indices: Sequence[int]) -> Arrays:
        arrays = {}
        for layer in range(LAYERS):
            loadings = torch.randn(len(indices), 64)
            loadings[:, 8] += 2 * labels[list(indices)] * layer / LAYERS
            values = loadings @ factors + torch.randn(len(indices), WIDTH)
            arrays[str(layer)] = values.bfloat16().view(torch.int16).numpy()
        return arrays

    with TemporaryDirectory() as cache:
        config = Config(cache_dir=cache)
        checkpoint = Checkpoint(config.model, "synthetic", resolve_device(device), "bfloat16")
        checkpoint.config = LlamaConfig(num_hidden_layers=LAYERS)
        workspace = Workspace(config, checkpoint)
        shards = workspace.shards("read", "synthetic", range(EXAMPLES), synthetic)
        for _ in workspace.fill("write", shards):
            pass
        start = time.perf_counter()
        fit_probes(workspace, Activations([shard for shard, _ in shards]), labels, folds, "probe")
        return time.perf_counter() - start, peak_gb()
