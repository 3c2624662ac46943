"""Each choice's probes, and their logits under the exact and the random cut.

The answers are generated once. One clean pass reads every site and token that a choice needs, and one pass
for each cut is scored by the probes of every choice.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd
import torch
from torch import Tensor

from anchoring.config import Site
from anchoring.errors import NotApplicable, UserError
from anchoring.job import StudyRequest
from anchoring.lm.engine.architecture import find_site
from anchoring.lm.engine.edits import Knockout
from anchoring.lm.engine.layout import Row
from anchoring.pipeline.activations import Activations, to_array, to_tensor
from anchoring.pipeline.probed import Findings, ProbedJob
from anchoring.pipeline.refits import fit_halves
from anchoring.pipeline.variants import Answers, Variant
from anchoring.pipeline.workspace import Workspace
from anchoring.probes.crossfit import Half, Probe, Probes
from anchoring.probes.solver import NotFitted
from anchoring.store.cache import Arrays
from anchoring.store.keys import value_key
from anchoring.studies.robustness import OWN, Change, changes

log = logging.getLogger(__name__)

_ANCHORS = {"exact": "question", "random": "random"}


def run(probed: ProbedJob, request: StudyRequest) -> Findings:
    """The table has a row for each choice and example, and the part `halves` those of the half-samples."""
    wanted, answers = changes(request.config), Answers(probed)
    variants: dict[Change, Variant] = {}
    reasons: dict[Change, str] = {}
    for change in wanted:
        try:
            variants[change] = _variant(probed, answers, change)
        except NotApplicable as reason:
            reasons[change] = str(reason)

    readers: dict[Change, _Reader] = {}
    for change, clean in zip(variants, _read_clean(probed, list(variants.values())), strict=True):
        log.info("Robustness: %s=%s.", change.choice, change.value)
        try:
            readers[change] = _fit(probed, variants[change], clean, request.options.refit_layers)
        except NotFitted:
            reasons[change] = "its probes did not converge"

    logits: dict[Change, dict[str, Tensor]] = defaultdict(dict)
    for mode in dict.fromkeys(change.config.knockout.mode for change in readers):
        using = [change for change in readers if change.config.knockout.mode == mode]
        cut = Knockout(range(probed.probes.depth), mode, paired=probed.workspace.low_precision)
        for name, anchor in _ANCHORS.items():
            found = _score(probed.workspace, [readers[change] for change in using], anchor, cut)
            for change, (before, after) in zip(using, found, strict=True):
                logits[change] |= {f"{name}_clean": before, f"{name}_cut": after}

    table = pd.concat([_rows(one, readers[one], logits[one]) for one in readers], ignore_index=True)
    notes = [
        {"choice": change.choice, "value": change.value, "reason": reasons.get(change, "")}
        | (_differences(probed, variants[change]) if change in variants else {})
        for change in wanted
    ]
    whole, halves = table[table["half"] < 0].drop(columns="half"), table[table["half"] >= 0]
    return Findings(whole, details={"choices": notes}, parts={"halves": halves})


def _variant(probed: ProbedJob, answers: Answers, change: Change) -> Variant:
    workspace = replace(probed.workspace, config=change.config)
    if change.choice == OWN:
        return Variant(workspace, probed.examples, probed.labels, probed.folds)
    if change.choice == "probe.site":
        decoder = workspace.checkpoint.decoder
        try:
            for layer in decoder.layers:
                find_site(decoder.model, layer, change.config.probe.site)
        except UserError:
            raise NotApplicable("this model has no such site") from None
    return answers.under(workspace)


def _differences(probed: ProbedJob, variant: Variant) -> dict[str, int]:
    """Among the examples that both keep, how many have another label, and how many another read token."""

    def by_id(job: ProbedJob | Variant) -> dict[str, tuple[bool, int | None]]:
        pairs = zip(job.examples, job.labels.tolist(), strict=True)
        return {example.question.id: (right, example.read_token) for example, right in pairs}

    own, other = by_id(probed), by_id(variant)
    both = own.keys() & other.keys()
    return {
        "n": len(other),
        "labels_changed": sum(own[id][0] != other[id][0] for id in both),
        "tokens_changed": sum(own[id][1] != other[id][1] for id in both),
    }


# The clean pass


@dataclass(frozen=True)
class _Selection(Activations):
    """Some rows of one site, from shards that hold several sites."""

    site: str = ""
    places: tuple[int, ...] = ()

    def __call__(self, layer: int) -> Tensor:
        name = f"{self.site}/{layer}"
        every = torch.cat([to_tensor(shard.read(name)[name]) for shard in self.shards])
        return every[list(self.places)].float()


def _read_clean(probed: ProbedJob, variants: Sequence[Variant]) -> list[Activations]:
    """Each variant's activations. A row is run once, and cached at only the sites where it is needed."""
    workspace = probed.workspace
    own = workspace.config.probe.site, [example.row() for example in probed.examples]
    reads = [(one.workspace.config.probe.site, [each.row() for each in one.examples]) for one in variants]
    needed: dict[Row, dict[Site, None]] = defaultdict(dict)
    for site, rows in (read for read in reads if read != own):
        for row in rows:
            needed[row][site] = None
    # In this order, the rows of one response are run together, and share its tokens.
    items = [(row, tuple(needed[row])) for row in sorted(needed, key=lambda row: row.ids)]
    sites = tuple(dict.fromkeys(site for _, wanted in items for site in wanted))

    def compute(part: Sequence[tuple[Row, tuple[Site, ...]]]) -> Arrays:
        (found,) = workspace.checkpoint.decoder.read([row for row, _ in part], sites)
        return {
            f"{site}/{layer}": to_array(values)
            for site, at_site in zip(sites, found.chunk(len(sites), dim=-1), strict=True)
            for layer, values in enumerate(at_site[[site in wanted for _, wanted in part]].unbind(dim=1))
        }

    shards = workspace.shards("read", ["sites", sites], items, compute)
    deque(workspace.fill("robustness: read", shards, "row"), maxlen=0)

    def select(site: Site, rows: list[Row]) -> Activations:
        place = {row: at for at, row in enumerate(row for row, wanted in items if site in wanted)}
        return _Selection([shard for shard, _ in shards], None, site, tuple(place[row] for row in rows))

    return [probed.clean if read == own else select(*read) for read in reads]


# The probes


@dataclass(frozen=True)
class _Fit:
    """The probes of all the examples or of a half-sample, each fold's at its best layer."""

    sample: Half
    layers: Tensor
    """Each example's best layer."""
    probe: Probe

    @classmethod
    def of(cls, sample: Half, probes: Probes, layers: Sequence[int]) -> "_Fit":
        """`layers` are those that `probes` were fitted at."""
        best = probes.best_layer
        tensors = {name: tensor[torch.arange(len(best)), best] for name, tensor in probes.tensors.items()}
        return cls(sample, torch.tensor(layers)[best][sample.folds], Probe(**tensors))


@dataclass(frozen=True)
class _Reader:
    """A choice's examples and probes. The first of `fits` is on all the examples."""

    variant: Variant
    clean: Activations
    fits: list[_Fit]

    @property
    def site(self) -> Site:
        return self.variant.workspace.config.probe.site

    def logits(self, features: Tensor, indices: list[int]) -> Tensor:
        """Fits × rows, from these examples' activations (rows × layers × width)."""
        rows = torch.arange(len(indices))
        return torch.stack(
            [
                fit.probe.logits(features[rows, fit.layers[indices]], fit.sample.folds[indices])
                for fit in self.fits
            ]
        )

    @cached_property
    def clean_logits(self) -> Tensor:
        """Fits × examples."""
        layers = torch.stack([fit.layers for fit in self.fits])
        logits = torch.zeros(layers.shape, dtype=torch.float64)
        for layer in layers.unique().tolist():
            features = self.clean(layer)
            here = torch.stack([fit.probe.logits(features, fit.sample.folds) for fit in self.fits])
            logits = torch.where(layers == layer, here, logits)
        return logits


def _fit(probed: ProbedJob, variant: Variant, clean: Activations, refit_layers: int | None) -> _Reader:
    """A choice that changes nothing about the fit has the job's own probes, and so its very intervals."""
    probe, every = variant.workspace.config.probe, range(probed.probes.depth)
    same_probe = probe.kind == probed.workspace.config.probe.kind
    layers: Sequence[int] = every
    if same_probe and clean is probed.clean and variant.labels.equal(probed.labels):
        probes, refits = probed.probes, probed.refits
    else:
        job = variant.probed(probed.folder, clean, "robustness: probe")
        ranked = job.probes.tensors["inner_auc"].mean(dim=0).argsort(descending=True, stable=True)
        layers = sorted(ranked[:refit_layers].tolist())
        probes, refits = job.probes, fit_halves(job, layers)
    whole = _Fit.of(Half(torch.ones_like(variant.labels), variant.folds), probes, every)
    return _Reader(variant, clean, [whole, *(_Fit.of(half, own, layers) for half, own in refits)])


# The cuts

_Uses = tuple[tuple[int, int], ...]
"""Who reads a row: the places of a reader and of its example."""


def _score(workspace: Workspace, readers: Sequence[_Reader], anchor: str, cut: Knockout) -> list[Tensor]:
    """From one pass, each reader's logits: (clean, cut) × fits × examples."""
    seed, sites = workspace.config.seed, tuple(dict.fromkeys(reader.site for reader in readers))
    rows = [[one.row(one.anchor_tokens(anchor, seed)) for one in each.variant.examples] for each in readers]
    uses: dict[Row, _Uses] = defaultdict(tuple)
    for at, own in enumerate(rows):
        for index, row in enumerate(own):
            uses[row] += ((at, index),)

    def compute(part: Sequence[tuple[Row, _Uses]]) -> Arrays:
        lanes = workspace.checkpoint.decoder.read([row for row, _ in part], sites, cut)
        by_site, arrays = dict(zip(sites, lanes.chunk(len(sites), dim=-1), strict=True)), {}
        for at, reader in enumerate(readers):
            pairs = [(row, index) for row, (_, own) in enumerate(part) for user, index in own if user == at]
            places, indices = [row for row, _ in pairs], [index for _, index in pairs]
            arrays[f"{at}/indices"] = torch.tensor(indices, dtype=torch.long).numpy()
            found = [reader.logits(lane[places], indices) for lane in by_site[reader.site]]
            arrays[f"{at}/logits"] = torch.stack(found).numpy()
        return arrays

    key = value_key([cut, [(reader.site, reader.fits) for reader in readers]])
    shards = workspace.shards("score", key, sorted(uses.items(), key=lambda use: use[0].ids), compute)
    parts = list(workspace.fill(f"robustness: {anchor}-{cut.mode}", shards, "row"))

    scores = []
    for at, reader in enumerate(readers):
        indices, lanes = (
            torch.cat([torch.from_numpy(part[f"{at}/{name}"]) for part in parts], dim=-1)
            for name in ("indices", "logits")
        )
        lanes = lanes[..., indices.argsort()]
        clean = lanes[0] if cut.paired else reader.clean_logits
        reached = cut.reaches(rows[at], depth=1)[:, 0]
        scores.append(torch.stack([clean, torch.where(reached, lanes[-1], clean)]))
    return scores


def _rows(change: Change, reader: _Reader, logits: dict[str, Tensor]) -> pd.DataFrame:
    """Each fit's rows for its own examples. `half` is -1 for the fit on all of them."""
    shared = {
        "id": [example.question.id for example in reader.variant.examples],
        "choice": change.choice,
        "value": change.value,
        "correct": reader.variant.labels.numpy(),
    }
    frames = [
        pd.DataFrame(shared | {"half": at - 1} | {name: one[at].numpy() for name, one in logits.items()})
        for at in range(len(reader.fits))
    ]
    return pd.concat(frame[fit.sample.among.numpy()] for frame, fit in zip(frames, reader.fits, strict=True))
