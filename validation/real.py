"""Disjoint samples of a real job's activations."""

from collections.abc import Iterator

import numpy as np

from anchoring.lm.engine.edits import Knockout
from anchoring.pipeline.prepare import prepare
from anchoring.pipeline.runner import open_workspace
from anchoring.store.sweeps import SweepFolder
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.plan import make_plan
from validation.worlds import CLEAN, EXACT, RANDOM, Recorded

LAYERS = range(12, 22)
"""Those of the default model in which the probe is best."""
PARTS = 3


def record(overrides: list[str]) -> Recorded:
    """The activations of the demo's job, clean and under both cuts."""
    job = make_plan(expand(["experiment=demo", *overrides])[0]).tasks[0].job
    folder = SweepFolder(job.config.folder).job(job.name)
    probed = prepare(open_workspace(job, folder, lambda *_: None), job, folder)
    found = {CLEAN: np.stack([probed.clean(layer) for layer in LAYERS], axis=1)}
    for change, anchor in ((EXACT, "question"), (RANDOM, "random")):
        rows = [one.row(one.anchor_tokens(anchor)) for one in probed.examples]
        cut = Knockout(range(probed.probes.depth))
        found[change] = probed.workspace.checkpoint.decoder.read(rows, "mlp", cut)[-1][:, LAYERS].numpy()
    return Recorded(probed.labels.numpy(), found)


def samples(whole: Recorded, splits: int, *, shuffled: bool = False) -> Iterator[Recorded]:
    """`PARTS` disjoint samples for each split, one split after another."""
    rng = np.random.default_rng(int(shuffled))
    for _ in range(splits):
        for part in np.array_split(rng.permutation(len(whole.labels)), PARTS):
            labels = rng.permutation(whole.labels[part]) if shuffled else whole.labels[part]
            yield Recorded(labels, {change: values[part] for change, values in whole.by_change.items()})
