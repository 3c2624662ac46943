"""A whole job, from questions to curves, against `script`. Results must agree before a ratio is given."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer

import anchoring
import anchoring.pipeline.runner  # neither side's imports are timed
import anchoring.report.build
from anchoring.lm.engine.generation import Completion
from anchoring.lm.loading.checkpoint import Checkpoint
from anchoring.lm.prompting.prompts import Prompter
from anchoring.pipeline import answers, job_files, runner, workspace
from anchoring.pipeline.probed import ProbedJob, Refit
from anchoring.store.jobs import JobFolder
from benchmarks import peers, script
from benchmarks.clock import Clock

_SAME_AS_THE_SCRIPT = (
    "studies=[knockout]",
    "anchor=question",
    "layers=all",
    "probe.site=mlp",
    "knockout.mode=renormalize",
    "launcher=local",
    "wandb.mode=disabled",
)
_STAGES = ("load", "generate", "grade", "passes", "probe", "refit", "report")


@dataclass
class _Ran:
    """What our job did."""

    folder: JobFolder = field(init=False)
    checkpoint: Checkpoint = field(init=False)
    prompter: Prompter = field(init=False)
    prompts: list[Sequence[int]] = field(default_factory=list)
    completions: list[Completion] = field(default_factory=list)
    refits: list[Refit] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    clean_read: float = 0.0
    moves: list[tuple[str, float]] = field(default_factory=list)
    """The stage and the time of each move of a progress bar."""


def against_a_script(
    overrides: list[str], prompt: str, count: int, clock: Clock
) -> Iterator[tuple[str, str]]:
    name = f"`prompt={prompt}`"
    with TemporaryDirectory() as scratch:
        settings = [*overrides, f"prompt={prompt}", f"dataset.limit={count}", *_SAME_AS_THE_SCRIPT]
        ran = _run_ours(settings, Path(scratch), clock)
        ours = ran.seconds
        yield f"{name}: anchoring, by stage", _by_stage(ours)
        yield f"{name}: the clean pass's share of that", f"{ran.clean_read / sum(ours.values()):.0%}"
        gaps = [
            (end - start, one) for (one, start), (next_one, end) in pairwise(ran.moves) if one == next_one
        ]
        yield f"{name}: longest wait for a progress bar to move", "{:.1f} s, in `{}`".format(*max(gaps))

        theirs = {"grade": ours["grade"]}  # it would do the same work
        theirs["load"], model = clock.timed(lambda: _load(ran.checkpoint))
        theirs["generate"], same = _generate(model, ran, clock)
        tokens = sum(len(one.ids) for one in ran.completions) / len(ran.completions)
        yield (
            f"{name}: generation, against batched `generate`",
            f"{theirs['generate'] / ours['generate']:.2f}×; {same} of {len(ran.prompts)} answers equal, "
            f"of {tokens:.0f} tokens on average",
        )
        seconds, error = _probe_and_cut(model, ran, Path(scratch), clock)
        theirs |= seconds
    yield f"{name}: the script, by stage", _by_stage(theirs)
    yield f"{name}: clean and cut passes, against nnsight", f"{theirs['passes'] / ours['passes']:.2f}×"
    yield (
        f"{name}: the whole job, against the script",
        f"{sum(theirs.values()) / sum(ours.values()):.2f}×; probabilities differ by {error:.1g} on average",
    )


def _run_ours(settings: list[str], scratch: Path, clock: Clock) -> _Ran:
    """`anchoring.run` with an empty cache, watched from outside."""
    ran, complete, fill, fit_halves = _Ran(), answers.complete, workspace.Workspace.fill, runner.fit_halves

    def recorded(checkpoint: Checkpoint, prompter: Prompter, prompts: Any, *rest: Any) -> list[Completion]:
        found = complete(checkpoint, prompter, prompts, *rest)
        ran.checkpoint, ran.prompter = checkpoint, prompter
        ran.prompts += prompts
        ran.completions += found
        return found

    def refitted(probed: ProbedJob) -> list[Refit]:
        ran.refits = fit_halves(probed)
        return ran.refits

    def watched(self: workspace.Workspace, *given: Any, **named: Any) -> Any:
        self.progress = lambda stage, done, total: ran.moves.append((stage, clock.now()))
        return fill(self, *given, **named)

    with ExitStack() as stack:
        stack.enter_context(patch.object(answers, "complete", recorded))
        stack.enter_context(patch.object(runner, "fit_halves", refitted))
        stack.enter_context(patch.object(workspace.Workspace, "fill", watched))
        stack.enter_context(patch.object(workspace, "perf_counter", clock.now))
        stack.enter_context(redirect_stdout(sys.stderr))
        places = f"output_dir={scratch}", f"cache_dir={scratch / 'cache'}", "name=run"
        total, _ = clock.timed(lambda: anchoring.run(*settings, *places))
    gc.collect()
    (path,) = (scratch / "run" / "jobs").iterdir()
    ran.folder = JobFolder(path)
    stages = ran.folder.read_timings()
    ran.clean_read = stages["read"]
    stages["passes"] = stages.pop("read") + stages.pop("knockout")
    ran.seconds = stages | {"report": total - sum(stages.values())}
    return ran


def _load(checkpoint: Checkpoint) -> Any:
    AutoTokenizer.from_pretrained(checkpoint.folder)
    model = AutoModelForCausalLM.from_pretrained(checkpoint.folder, dtype=checkpoint.dtype, use_kernels=False)
    return model.to(checkpoint.device)


def _generate(model: Any, ran: _Ran, clock: Clock) -> tuple[float, int]:
    """The seconds that `generate` takes, and how many of its answers equal ours token for token."""
    vocabulary = range(len(ran.checkpoint.tokenizer))
    word = ran.checkpoint.tokenizer.encode("a", add_special_tokens=False)  # a blank line ends no answer
    ends = [*ran.checkpoint.end_tokens, *(id for id in vocabulary if ran.prompter.ends([*word, id]))]
    limit = ran.prompter.config.max_new_tokens
    size = peers.generating_batch(model.device, limit)
    seconds, found = clock.timed(lambda: peers.generate(model, ran.prompts, size, limit, ends))
    same = sum(ours.ids == ids for ours, ids in zip(ran.completions, found, strict=True))
    # Rounding settles a near-tie between two tokens: rarely in float32, and often below it.
    if ran.checkpoint.dtype == "float32" and same < 0.98 * len(found):
        raise AssertionError(f"only {same} of {len(found)} answers equal those of `generate`")
    return seconds, same


def _probe_and_cut(model: Any, ran: _Ran, scratch: Path, clock: Clock) -> tuple[dict[str, float], float]:
    """The seconds of the script's last stages, and how far its probabilities are from ours."""
    examples, labels, folds = job_files.read_examples(ran.folder)
    rows = [example.row(example.question_tokens) for example in examples]
    c = job_files.read_probes(ran.folder).tensors["c"].numpy()
    size, seconds = peers.reading_batch(model.device), {}
    script.read(model, rows[:1], 1)  # imports nnsight, which is not timed
    seconds["passes"], (clean, cut) = clock.timed(lambda: script.read(model, rows, size))
    seconds["probe"], found = clock.timed(
        lambda: script.probabilities(clean, cut, labels.numpy(), folds.numpy(), c)
    )

    def refit() -> None:
        for half, probes in ran.refits:
            among, strengths = half.among.numpy(), probes.tensors["c"].numpy()
            script.probabilities(
                clean[among], cut[among], labels.numpy()[among], half.folds.numpy()[among], strengths
            )

    seconds["refit"], _ = clock.timed(refit)
    seconds["report"], _ = clock.timed(lambda: script.draw(found[0], found[1], scratch / "curves.png"))

    (effect,) = ran.folder.cuts()
    table = effect.read().pivot(index="id", columns="layer").loc[[one.question.id for one in examples]]
    error = float(np.abs(found - np.stack([table["p_clean"], table["p_cut"]])).mean())
    if not error < (0.005 if ran.checkpoint.dtype == "float32" else 0.05):
        raise AssertionError(f"the script's probabilities differ from anchoring's by {error:.2g} on average")
    return seconds, error


def _by_stage(seconds: dict[str, float]) -> str:
    stages = ", ".join(f"{stage} {seconds[stage]:.1f}" for stage in _STAGES)
    return f"{sum(seconds.values()):.0f} s: {stages}"
