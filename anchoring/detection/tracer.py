"""`Tracer`: applying a finished job's probes to your own questions, responses and edits."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchoring.config import Device, Mode, Site, Token
from anchoring.data.questions import Question
from anchoring.detection.arguments import (
    Questions,
    choose_edit,
    read_questions,
    require_choice,
    require_edit,
    require_folder,
    warn_without_passages,
)
from anchoring.detection.saved import FittedJob, find_job
from anchoring.errors import UserError
from anchoring.lm.engine.edits import AddVector, Edit, Knockout, RemoveDirection
from anchoring.lm.engine.generation import Completion
from anchoring.lm.engine.layout import Row
from anchoring.lm.loading.checkpoint import Checkpoint
from anchoring.pipeline import drops
from anchoring.pipeline.answers import assemble, complete, prompter_for, prompts_for, response_of
from anchoring.pipeline.examples import Example
from anchoring.pipeline.prepare import mark_answers
from anchoring.pipeline.responding import prompt_row, total_logprobs
from anchoring.pipeline.workspace import Workspace
from anchoring.plugins import Anchor, find_anchor, import_named
from anchoring.report.stats.change import delta_p

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

Responses = str | Sequence[str] | None

_CHECKED_EXAMPLES = 8
_ROUNDING = {True: 1e-3, False: 0.1}
"""How far rounding alone may move a saved probability: when both runs are in float32, and otherwise."""


@dataclass
class Item:
    """One of the user's questions. `_add_examples` gives it an `example`, or a reason in `dropped`."""

    question: Question
    response: str | None = None
    example: Example | None = None
    dropped: str | None = None


class Tracer:
    """Reads a job's probes on any question, with and without an edit. docs/python.md has examples."""

    def __init__(self, job: FittedJob) -> None:
        self._job, self._source, self._config = job, job.model.source, job.model.config

    def __repr__(self) -> str:
        job = self._job
        return (
            f"Tracer({job.folder.path.name}: {job.depth} layers, {job.folds} folds, on {self._source.name})"
        )

    @classmethod
    def load(
        cls,
        path: str | Path,
        model: Any = None,
        tokenizer: Any = None,
        job: str | None = None,
        device: Device = "auto",
    ) -> "Tracer":
        """Load one job's probes.

        Args:
            path: A results folder, or one job's folder within it.
            model: By default the job's own, loaded on first use. Or a hub id, a folder, or a loaded model,
                which is borrowed for each call and given back as it was. It must have the probes' depth and
                width. A fine-tuned copy is accepted, with a warning.
            tokenizer: A loaded model's tokenizer; by default that of the job's own model.
            job: Any part of a job's name, if the folder has several.
            device: Where to load a model that is not loaded yet.
        """
        fitted = FittedJob(find_job(require_folder(path, job), job), device, model, tokenizer)
        source, tracer = fitted.model.source, cls(fitted)
        source.require_fit(layers=fitted.depth, width=fitted.width, exact=True)
        if source.is_same is False or (source.is_same is None and not tracer._reproduces_the_job()):
            log.warning(
                "The probes were fitted on %s, and %s differs from it in its weights, precision or "
                "tokenizer. They are applied as they are, and may not be accurate on it.",
                fitted.model.config.model.name,
                source.name,
            )
        return tracer

    def trace(
        self,
        questions: Questions,
        responses: Responses = None,
        anchor: str = "question",
        fold: int | None = None,
        *,
        layers: str | range | dict[str, Any] | None = None,
        heads: Sequence[tuple[int, int]] | None = None,
        mode: Mode | None = None,
        edit: Edit | None = None,
    ) -> pd.DataFrame:
        """The probes' P(correct) at every layer, before and after attention to the anchor is cut.

        Args:
            questions: Strings or `Question`s. One of the job's own strings gets its subject and passage.
            responses: One for each question; by default a `Question`'s own, or the unedited model's answer.
            anchor: The tokens to cut, as for the `anchor` key.
            fold: Use this fold's probes; by default the mean of all folds' logits.
            layers: Where to cut: `"all"` (the default), `"early"`, `"middle"`, `"late"`, `"window"`,
                a `range`, or the `layers.*` keys as a dict.
            heads: Cut only these `(layer, head)` pairs.
            mode: `"zero"` (the default) or `"renormalize"`.
            edit: Apply this in place of the knockout. The anchor's tokens are the keys that it may act on.

        Returns:
            A row per question and layer, in order: `question`, `response`, `layer`, `p_clean`, `p_cut`,
            `delta_p` (in points, for the class predicted on the clean input), `anchor_text` and `dropped`.
            A question that cannot be traced has no probabilities, and `dropped` says why.
        """
        depth = self._job.depth
        chosen = choose_edit(depth, layers, heads, mode, edit)
        items = _read_items(self._job, questions, responses)
        self._check_fold(fold, items)
        p = torch.full((2, len(items), depth), torch.nan, dtype=torch.float64)
        texts: list[str | None] = [None] * len(items)
        with self._rows(items, anchor) as (checkpoint, rows):
            # Work in chunks to save memory, unless the user's edit may hold a value for each row.
            for part in _chunks(rows, self._config.shard_size if edit is None else len(items)):
                p[:, list(part)] = self._score(checkpoint, list(part.values()), chosen, fold)
            for index, row in rows.items():
                texts[index] = _anchor_text(checkpoint.tokenizer, items[index], row.keys)
        p_clean, p_cut = p.flatten(1).numpy()

        def by_layer(values: list[Any]) -> list[Any]:
            return [value for value in values for _ in range(depth)]

        return pd.DataFrame(
            {
                "question": by_layer([item.question.text for item in items]),
                "response": by_layer([item.response for item in items]),
                "layer": np.tile(np.arange(depth), len(items)),
                "p_clean": p_clean,
                "p_cut": p_cut,
                "delta_p": delta_p(p_clean, p_cut),
                "anchor_text": by_layer(texts),
                "dropped": by_layer([item.dropped for item in items]),
            }
        )

    def activations(
        self,
        questions: Questions,
        responses: Responses = None,
        anchor: str = "question",
        *,
        edit: Edit | None = None,
        site: Site | None = None,
        token: Token | None = None,
    ) -> Tensor:
        """Questions × layers × width, in float32 on the CPU.

        `edit` is none by default. `site` and `token` are the probes' by default; the tokens are
        `"last_answer"`, `"before_answer"` and `"final"`. The other arguments are as for `trace`.
        A question that cannot be traced is all NaN, and a warning says why.
        """
        edit = None if edit is None else require_edit(edit)
        site = self._config.probe.site if site is None else site
        require_choice("site", site, get_args(Site))
        if token is not None:
            require_choice("token", token, get_args(Token))
        items = _read_items(self._job, questions, responses)
        values = torch.full((len(items), self._job.depth, self._job.width), torch.nan)
        with self._rows(items, anchor, token) as (checkpoint, rows):
            if rows:
                values[list(rows)] = checkpoint.decoder.read(list(rows.values()), site, edit)[-1].float()
        for index, item in enumerate(items):
            if item.dropped:
                log.warning("questions[%d] has no activations: %s.", index, item.dropped)
        return values

    def answer(
        self, questions: Questions, edit: Edit | None = None, *, anchor: str = "question"
    ) -> pd.DataFrame:
        """The model's greedy answers while `edit` acts: a row per question, with `response` and `dropped`.

        The edit's `keys` are the anchor's tokens in the prompt, and its `read` position is the prompt's last
        token. To edit every step of the answer, give a vector's edit `positions="from_read"`.
        """
        cut = _find_anchor(anchor)
        if cut.in_answer:
            raise UserError(f"There is no answer yet for anchor={anchor} to mark: choose one in the prompt.")
        items = [
            Item(replace(one.question, response=None)) for one in _read_items(self._job, questions, None)
        ]
        with self._prompts(items, cut, edit) as (checkpoint, rows):
            prompter = prompter_for(checkpoint, self._config.prompt)
            completions = complete(checkpoint, prompter, list(rows.values()), edit)
            for index, completion in zip(rows, completions, strict=True):
                items[index].response = response_of(prompter, completion)[0]
        return _table(items)

    def logprobs(
        self,
        questions: Questions,
        responses: str | Sequence[str],
        edit: Edit | None = None,
        *,
        anchor: str = "question",
    ) -> pd.DataFrame:
        """How likely the model finds each response while `edit` acts, which it does as in `answer`.

        A row per question, with `response`, `logprob` (the sum over its tokens, in nats, without any token
        that would end it), `n_tokens` and `dropped`.
        """
        if responses is None:
            raise UserError("logprobs needs a response for each question: use answer to generate them.")
        items = _read_items(self._job, questions, responses)
        with self._prompts(items, _find_anchor(anchor), edit) as (checkpoint, rows):
            examples = [example for index in rows if (example := items[index].example)]
            tokens = [one.input_ids[one.prompt_length :] for one in examples]
            totals = total_logprobs(checkpoint, list(rows.values()), tokens, edit)
        return _table(
            items,
            logprob=pd.Series(totals, list(rows), dtype=float),
            n_tokens=pd.Series(map(len, tokens), list(rows), dtype="Int64"),
        )

    def tokens(self, question: str | Question, response: str | None = None) -> pd.DataFrame:
        """A row per token of one prompt and response: its `position`, its text as `token`, and its roles.

        The roles are the columns `exact_question`, `exact_answer` and `read`, the token that the probes read.
        """
        (item,) = items = self._one(question, response)
        with self._rows(items, "question") as (checkpoint, _):
            if item.example is None:
                raise UserError(f"This question cannot be traced: {item.dropped}.")
            pieces = [checkpoint.tokenizer.decode([id]) for id in item.example.input_ids]
        position = pd.Series(range(len(pieces)))
        return pd.DataFrame(
            {
                "position": position,
                "token": pieces,
                "exact_question": position.isin(item.example.question_tokens),
                "exact_answer": position.isin(item.example.answer_tokens),
                "read": position == item.example.read_token,
            }
        )

    def plot(self, question: str | Question, response: str | None = None, **options: Any) -> "Figure":
        """Draw one example's P(correct), with and without the cut, and its ΔP. The options are `trace`'s."""
        from anchoring.detection.trace_figure import draw

        self._one(question, response)
        table = self.trace(question, response, **options)
        first, edit = table.iloc[0], options.get("edit")
        if pd.notna(first["dropped"]):
            raise UserError(f"This question cannot be traced: {first['dropped']}.")
        return draw(table, f"under {type(edit).__name__}" if edit else f"cut: {first['anchor_text']}")

    def _one(self, question: Any, response: Any) -> list[Item]:
        if not isinstance(question, str | Question):
            raise UserError(f"Give one question, as a string or a Question, not {type(question).__name__}.")
        return _read_items(self._job, question, response)

    def _check_fold(self, fold: Any, items: list[Item]) -> None:
        folds = self._job.folds
        if fold is not None and (isinstance(fold, bool) or not isinstance(fold, Integral)):
            raise UserError(f"fold must be a whole number or None, and got {fold!r}.")
        if fold is not None and fold not in range(folds):
            raise UserError(f"fold={fold} does not exist: this job has folds 0 to {folds - 1}.")
        fitted_on = {example.question.text for example, own in self._job.examples if own != fold}
        if seen := sum(item.question.text in fitted_on for item in items):
            log.warning(
                "The probes were fitted on %d of these questions, so their probabilities are not held out. "
                "Pass fold= a question's own fold, which results.examples() lists.",
                seen,
            )

    def _workspace(self) -> AbstractContextManager[Workspace]:
        if self._source.was_edited():
            log.warning(
                "The model has changed since the last call. The probes are applied as they are, and may not "
                "be accurate on it."
            )
        return self._job.model.workspace()

    @contextmanager
    def _rows(
        self, items: list[Item], anchor: Any, token: Token | None = None
    ) -> Iterator[tuple[Checkpoint, dict[int, Row]]]:
        """The model, and the row of each item that can be traced, by its index. The others get a reason."""
        cut, config, token = _find_anchor(anchor), self._config, token or self._config.probe.token
        if cut.in_answer and token == "before_answer":
            raise UserError(f"The token before the answer is read, so anchor={anchor} cannot reach it.")
        with self._workspace() as workspace:
            _add_examples(self._job, workspace, items)
            rows = {}
            for index, item in enumerate(items):
                if item.example:
                    keys = item.example.anchor_tokens(cut.name, config.seed)
                    if keys or cut.keep_empty:
                        rows[index] = item.example.read_at(token).row(keys)
                    else:
                        item.dropped = f"no {cut.name}"
            with torch.no_grad():
                yield workspace.checkpoint, rows

    @contextmanager
    def _prompts(
        self, items: list[Item], cut: Anchor, edit: Edit | None
    ) -> Iterator[tuple[Checkpoint, dict[int, Row]]]:
        """As `_rows`, but each row is only a prompt. No probe is read, so a refusal is as good as any."""
        if edit is not None:
            require_edit(edit)
        with self._workspace() as workspace:
            checkpoint, questions = workspace.checkpoint, [item.question for item in items]
            prompter = prompter_for(checkpoint, self._config.prompt)
            answers = assemble(
                checkpoint, prompter, questions, lambda prompts: [Completion() for _ in prompts]
            )
            examples = mark_answers(workspace, questions, answers)
            rows = {}
            for index, (item, answer, example) in enumerate(zip(items, answers, examples, strict=True)):
                keys = example.anchor_tokens(cut.name, self._config.seed)
                if answer.prompt.has_special:
                    item.dropped = drops.SPECIAL_IN_QUESTION
                elif answer.dropped and answer.dropped != drops.UNFINISHED_REASONING:
                    item.dropped = answer.dropped
                elif item.response is not None and not answer.ids:
                    item.dropped = drops.EMPTY
                elif edit is not None and not (keys or cut.keep_empty):
                    item.dropped = f"no {cut.name}"
                else:
                    item.example, rows[index] = example, prompt_row(example, keys)
            yield checkpoint, rows

    def _score(self, checkpoint: Checkpoint, rows: list[Row], edit: Edit, fold: int | None) -> Tensor:
        """2 × rows × layers: the clean probabilities, and those under the edit."""
        site = self._config.probe.site
        lanes = checkpoint.decoder.read(rows, site, edit)
        has_clean_lane = type(edit) in (Knockout, AddVector, RemoveDirection) and len(lanes) > 1
        clean = lanes[0] if has_clean_lane else checkpoint.decoder.read(rows, site)[0]
        p_clean, p_cut = (self._job.probabilities(values, fold) for values in (clean, lanes[-1]))
        if type(edit) is Knockout:  # as in the study, ΔP is exactly 0 where no edge has been cut
            p_cut = torch.where(edit.reaches(rows, self._job.depth), p_cut, p_clean)
        return torch.stack([p_clean, p_cut])

    def _reproduces_the_job(self) -> bool:
        """Whether the model gives the job's saved prompts and probabilities on a few of its examples."""
        job = self._job
        if not (saved := job.saved_probabilities(_CHECKED_EXAMPLES)):
            return True
        with self._source.open() as checkpoint:
            prompter = prompter_for(checkpoint, self._config.prompt)
            prompts = prompts_for(prompter, [example.question for example, _, _ in saved])
            if [one.ids for one in prompts] != [one.input_ids[: one.prompt_length] for one, _, _ in saved]:
                return False
            (read,) = checkpoint.decoder.read([one.row() for one, _, _ in saved], self._config.probe.site)
            tolerance = _ROUNDING[checkpoint.dtype == self._config.model.dtype == "float32"]
        return all(
            (job.probabilities(values[None], fold) - p).abs().max() <= tolerance
            for values, (_, fold, p) in zip(read, saved, strict=True)
        )


def _find_anchor(anchor: Any) -> Anchor:
    if not isinstance(anchor, str):
        raise UserError(f'anchor must be a name such as "question", and got {type(anchor).__name__}.')
    names = [found.name for found in import_named(Anchor, anchor)]
    if len(names) > 1:
        raise UserError(f"{anchor} registers several anchors: choose from {', '.join(names)}.")
    return find_anchor(names[0])


def _table(items: list[Item], **columns: pd.Series) -> pd.DataFrame:
    """A row per item. The `columns` are indexed by item, and lack those that were dropped."""
    texts = {
        "question": [item.question.text for item in items],
        "response": [item.response for item in items],
    }
    return pd.DataFrame(texts).assign(**columns, dropped=[item.dropped for item in items])


def _read_items(job: FittedJob, questions: Any, responses: Any) -> list[Item]:
    """The user's questions. A string that the job also asked gets that question's subject and passage."""
    asked = read_questions(questions, responses, job.question)
    warn_without_passages(asked, job.has_passages)
    return [Item(question, question.response) for question in asked]


def _add_examples(job: FittedJob, workspace: Workspace, items: list[Item]) -> None:
    """Answer the items that have no response, and find the spans of all, by the job's own settings."""
    checkpoint = workspace.checkpoint
    prompter = prompter_for(checkpoint, workspace.config.prompt)
    saved = {(_span_inputs(one.question), one.response): one for one, _ in job.examples}
    new = []
    for item, prompt in zip(items, prompts_for(prompter, [item.question for item in items]), strict=True):
        own = saved.get((_span_inputs(item.question), (item.response or "").strip()))
        if (
            own
            and own.input_ids[: own.prompt_length] == prompt.ids
            and item.question.exact_answer in ((), own.question.exact_answer)
        ):
            item.example = own  # reuse the generated tokens, which encoding the text may not reproduce
        else:
            new.append(item)
    questions = [item.question for item in new]
    answers = assemble(checkpoint, prompter, questions, partial(complete, checkpoint, prompter))
    for item, example in zip(new, mark_answers(workspace, questions, answers), strict=True):
        item.example, item.dropped = (None if example.dropped else example), example.dropped
        if item.response is None and item.dropped != drops.TOO_LONG:
            item.response = example.response


def _span_inputs(question: Question) -> tuple[Any, ...]:
    """The fields that decide a question's prompt and spans."""
    return question.text, question.context, question.subject, question.property, question.exact_question


def _chunks(rows: dict[int, Row], size: int) -> Iterator[dict[int, Row]]:
    pairs = list(rows.items())
    return (dict(pairs[start : start + size]) for start in range(0, len(pairs), size))


def _anchor_text(tokenizer: Any, item: Item, keys: Sequence[int]) -> str:
    """The anchor's tokens as text, with ` … ` between those that are not neighbours."""
    assert item.example
    positions = np.array(sorted(keys), dtype=int)
    runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    return " … ".join(tokenizer.decode([item.example.input_ids[at] for at in run]).strip() for run in runs)
