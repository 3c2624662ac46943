"""A whole job's time and memory, against what its dry run says.

It needs no trained weights: the gold answer of every other question is the first word of the model's own
response, which gives the probes two classes and nothing to learn.
"""

import json
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import anchoring
from anchoring.config import Config
from anchoring.data.load import load_questions
from anchoring.lm.engine.generation import generate
from anchoring.lm.loading import in_memory
from anchoring.lm.loading.memory import GIB
from anchoring.sweep import cost
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.plan import make_plan
from benchmarks.clock import Clock
from benchmarks.memory import peak_gb
from benchmarks.workload import load_workload

_WITHOUT_HELPERS = ("grader=substring", "prompt.answer_span=response", "wandb.mode=disabled")
_FIRST_WORD_TOKENS = 4


def lines(overrides: list[str], config: Config, count: int) -> Iterator[tuple[str, str]]:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _save_inputs(config, count, folder)
        in_memory.free_memory()
        settings = [one for one in overrides if not one.startswith(("dataset", "data_dir"))]
        settings += [f"model.id={folder / 'model'}", "dataset=file", f"dataset.path={folder / 'rows.json'}"]
        settings += [*_WITHOUT_HELPERS, f"output_dir={folder}", "name=run"]
        (task,) = make_plan(expand(settings, multirun=True)[0]).tasks
        estimate, placement = cost.seconds(task), cost.placement(task, task.job.config.model, task.shapes[0])
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, host, used, reserved = pool.submit(_run, settings).result()
        stages = json.loads(next(folder.glob("run/jobs/*/timings.json")).read_text())
    yield "A whole job, against the dry run's estimate", f"{seconds:.0f} s against {estimate:.0f} s"
    yield "… s by stage", ", ".join(f"{stage} {taken:.1f}" for stage, taken in stages.items())
    yield "… peak host memory", f"{host:.1f} GB of the {config.model.mem_gb} that it asks for"
    if placement:
        yield (
            "… peak GPU memory, against the plan",
            f"{used / GIB:.1f} GiB ({reserved / GIB:.1f} reserved) against {max(placement.needed) / GIB:.1f}",
        )


def _save_inputs(config: Config, count: int, folder: Path) -> None:
    work = load_workload(config, count, Clock(), random_weights=True)
    tokenizer = work.checkpoint.tokenizer
    work.model.get_output_embeddings().weight[len(tokenizer) :] = 0  # so that it chooses tokens with a text
    openings = generate(work.checkpoint.decoder, work.prompts, _FIRST_WORD_TOKENS, lambda ids: False)
    questions = load_questions(config.dataset, config.data_dir, seed=config.seed).questions
    rows = []
    for index, (question, opening) in enumerate(zip(questions, openings, strict=False)):
        words = tokenizer.decode(opening.ids).split()
        gold = words[0] if index % 2 and words else question.gold[0]
        rows.append({"question": question.text, "answer": gold})
    (folder / "rows.json").write_text(json.dumps(rows))
    work.model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")


def _run(settings: list[str]) -> tuple[float, float, int, int]:
    """Seconds, peak host GB, and the peak bytes of the fullest GPU: in tensors, and held by torch."""
    start = time.perf_counter()
    anchoring.run(*settings)
    gpus = range(torch.cuda.device_count())
    used, reserved = (
        max(map(peak, gpus), default=0)
        for peak in (torch.cuda.max_memory_allocated, torch.cuda.max_memory_reserved)
    )
    return time.perf_counter() - start, peak_gb(), used, reserved
