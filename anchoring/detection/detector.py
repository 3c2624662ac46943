"""`Detector`: using a saved detector on new questions."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from math import nan
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd

from anchoring import plugins
from anchoring.config import Config, Device
from anchoring.data.questions import Question
from anchoring.detection import validation
from anchoring.detection.arguments import Questions, read_questions, require_folder, warn_without_passages
from anchoring.detection.evidence import gather
from anchoring.detection.methods import Method
from anchoring.detection.saved import PORTABLE, FittedModel, find_detectors, read_card, read_parameters
from anchoring.detection.training import Parameters, linear
from anchoring.errors import NotApplicable, UserError
from anchoring.pipeline.activations import read_clean, read_contrast
from anchoring.pipeline.answers import answer, prompter_for
from anchoring.pipeline.examples import Example
from anchoring.pipeline.prepare import mark_answers
from anchoring.pipeline.workspace import Workspace
from anchoring.probes.pathways import Contrast
from anchoring.report.sentences import estimate
from anchoring.text import words
from anchoring.text.entities import FILLER
from anchoring.text.spans import covered_text

logger = logging.getLogger(__name__)

_PREFERRED = (PORTABLE, "probe_logprobs", "stacked", "probe")


class Detector:
    """Says how likely an answer is to be right: its own model's, or one that you supply."""

    def __init__(
        self, name: str, parameters: dict[str, Parameters], card: dict[str, Any], model: FittedModel
    ) -> None:
        self.name, self.config, self.method_version = name, model.config, model.method_version
        self._method = _saved_method(name, model.config, card)
        self._parameters, self._card, self._model = parameters, card, model
        self.validation: dict[str, Any] | None = card.get("validation", {}).get(name)
        """Its held-out `auc`, `auc_low` and `auc_high`, on `n` answers of which `accuracy` percent were right
        by `grader`; the data sets that it was `fitted_on`; and whether the `intervals` include the fit.
        None if it was saved without them."""

    def __repr__(self) -> str:
        return f"Detector({self.name} on {self.config.model.name}: {self.quality})"

    @property
    def quality(self) -> str:
        """`validation` in words."""
        if self.validation is None:
            return "saved without a validation"
        answers = f"{self.validation['n']} held-out answers of {', '.join(self.validation['fitted_on'])}"
        row = {name: nan if value is None else value for name, value in self.validation.items()}
        return f"AUC {estimate(row, 'auc')} on {answers}"

    @classmethod
    def load(
        cls,
        path: str | Path,
        detector: str | None = None,
        *,
        job: str | None = None,
        model: Any = None,
        tokenizer: Any = None,
        device: Device = "auto",
    ) -> "Detector":
        """Load from a sweep's folder, a job's, or a copy of the detectors' own.

        `detector` defaults to the first of `probe_logprobs`, `stacked` and `probe` that was saved; `portable`
        is the one that the `transfer` study fitted on all of a model's data sets. `job` is any part of the
        detectors' path, to choose among several; `"version 4"` chooses by method version. `model` is where
        the same model now lives, or that model already loaded, with its `tokenizer`. A model known to be
        another is refused.
        """
        folder = find_detectors(require_folder(path, job), detector, job)
        card = read_card(folder)
        name = detector or next(one for one in _PREFERRED if one in card["detectors"])
        if name not in card["detectors"]:
            with suppress(UserError):  # `name` may be the module of a plug-in detector
                name = plugins.import_named(plugins.DetectorMethod, name)[0].name
        if name not in card["detectors"]:
            raise UserError(
                f"There is no saved detector {name!r}: choose from {', '.join(card['detectors'])}."
            )

        commits = {"model": card["revision"], "llm": card["llm_revision"], "reader": card["reader_revision"]}
        fitted = FittedModel(card["config"], commits, card["method_version"], device, model, tokenizer)
        saved, source = fitted.config.model, fitted.source
        if source.is_same is False:
            raise UserError(
                f"This detector was fitted on {saved.id} at {card['revision'][:12]}, and {source.name} is "
                "not known to be that model: use the same hub id or a copy of the same folder, or run "
                "studies=[detectors] with this one."
            )
        parameters = read_parameters(folder)
        probe = parameters["probe"]
        source.require_fit(layers=int(probe["layer"]) + 1, width=probe["probe.weight"].shape[-1])
        if source.is_same is None:
            logger.warning(
                "This detector was fitted on %s, and %s cannot be compared with it: the scores hold only if "
                "it is the same model.",
                saved.id,
                source.name,
            )
        loaded = cls(name, parameters, card, fitted)
        loaded._warn_if_unproven()
        return loaded

    def _warn_if_unproven(self) -> None:
        if self.validation is None:
            logger.warning(
                "%s was saved without a validation, and may be no better than chance: see its AUC in its "
                "sweep's tables, or run the sweep again.",
                self.name,
            )
        elif (self.validation["auc_low"] or 0) <= 50:
            logger.warning(
                "%s is not shown to be better than chance (%s), so do not rely on its probabilities: choose "
                "another detector, or fit on more questions.",
                self.name,
                self.quality,
            )

    def threshold(self, risk: float = 0.1) -> float | None:
        """The lowest `p_correct` at which accepted answers are wrong at most `risk` of the time.

        Accept the answers with `p_correct >= threshold`. That holds with 95% confidence, for questions like
        those that the detector was fitted on. None if its held-out answers show no such threshold.
        """
        if not isinstance(risk, Real) or not 0 < risk < 1:
            raise UserError(f"risk={risk!r} is not valid: give a share between 0 and 1, such as 0.1 for 10%.")
        if self.validation is None:
            raise UserError(f"{self.name} was saved without its held-out answers: run the sweep again.")
        return validation.threshold(self._parameters[self.name], float(risk))

    def ask(self, questions: Questions, *, pathway: bool = True) -> pd.DataFrame:
        """A row per question, in order. A `Question` is asked after its `context`, and its `response`, if it
        has one, is scored as it is.

        Columns:
            `question`, `response`, `p_correct` and `pathway`;
            `dropped`: why a refusal or an empty response has no probability;
            `scored`: the words of the response that `p_correct` is about;
            `unscored`: what else the response asserts, if anything.

        `pathway=False` leaves that column empty, which saves a forward pass if the detector needs no cut.
        """
        return self._table(read_questions(questions), pathway)

    def score(
        self, questions: Questions, responses: str | Sequence[str], *, pathway: bool = True
    ) -> pd.DataFrame:
        """As `ask`, for responses that you already have, one for each question. Nothing is generated."""
        if responses is None:
            raise UserError("score needs a response for each question: use ask to have the model answer.")
        return self._table(read_questions(questions, responses), pathway)

    def _table(self, asked: list[Question], pathway: bool) -> pd.DataFrame:
        warn_without_passages(asked, self._card["passages"])
        if self._card["marked_questions"] and not all(one.exact_question for one in asked):
            logger.warning(
                "This detector was fitted on questions with marked phrases. For those that have none, "
                "other words are cut, which can change the pathway and the scores of stacked and pr."
            )
        elif self._card["named_subjects"] and not all(one.subject or one.exact_question for one in asked):
            logger.warning(
                "This detector was fitted on questions that name their subject. For those that do not, other "
                "words are cut, which can change the pathway and the scores of stacked and pr."
            )
        if self._model.source.was_edited():
            raise UserError(
                "The model has changed since this detector was loaded, so its scores would not hold: undo "
                "the edit or remove the hook, or run studies=[detectors] with the edited model."
            )
        with self._model.workspace() as workspace:
            answers = answer(workspace, asked, prompter_for(workspace.checkpoint, self.config.prompt))
            examples = mark_answers(workspace, asked, answers)
            usable = {index: example for index, example in enumerate(examples) if not example.dropped}
            found = self._score(workspace, list(usable.values()), pathway) if usable else {}
        table = pd.DataFrame(
            {"question": [one.text for one in asked], "response": [one.text for one in answers]}
        )
        table = table.join(pd.DataFrame(found, index=list(usable), columns=["p_correct", "pathway"]))
        return table.astype({"p_correct": float}).assign(
            dropped=[one.dropped for one in examples],
            scored=[
                None if one.dropped else covered_text(one.response, one.answer_chars) for one in examples
            ],
            unscored=[None if one.dropped else _unscored(one) for one in examples],
        )

    def _score(self, workspace: Workspace, examples: list[Example], pathway: bool) -> dict[str, Any]:
        clean = read_clean(workspace, examples)
        cut = cache(partial(read_contrast, workspace, examples, clean, self.config.knockout.mode))
        contrast = Contrast(lambda layer: cut().uncut(layer), lambda layer: cut().cut(layer))
        own = self._parameters[self.name]
        slope, intercept = own["calibration"]
        try:
            score = self._method.score(own, gather(workspace, examples, clean, contrast))
        except NotApplicable as reason:
            raise UserError(
                f"{self.name} cannot score these answers ({reason}): choose another detector."
            ) from None
        columns: dict[str, Any] = {"p_correct": (slope * score + intercept).sigmoid().numpy()}
        if pathway:
            probe = self._parameters["probe"]
            q_anchored = contrast.flips(linear(probe, "probe"), int(probe["layer"]))
            columns["pathway"] = ["Q-Anchored" if flipped else "A-Anchored" for flipped in q_anchored]
        return columns


def _unscored(example: Example) -> str | None:
    """What the response says before and after the scored words, beyond the question's words and filler."""
    response, asked = example.response, set(words.keys(words.split(example.question.text)))
    start, stop = min(example.answer_chars)[0], max(end for _, end in example.answer_chars)
    new = [word for word in words.content(words.split(response)) if word.key not in asked | FILLER]
    sides = [word for word in new if word.stop <= start], [word for word in new if word.start >= stop]
    return " … ".join(covered_text(response, [words.span_of(side)]) for side in sides if side) or None


def _saved_method(name: str, config: Config, card: dict[str, Any]) -> Method:
    """The detector's code. A plug-in must be imported already, since a saved folder never imports one."""
    known = {detector.name: detector for detector in plugins.detectors()}
    if name not in known:
        raise UserError(
            f"The detector {name} comes from a plug-in: name its module, as in --detector my_detector."
        )
    fitted_by = card["versions"][name]
    if known[name].version != fitted_by:
        raise UserError(
            f"The detector {name} was fitted by version {fitted_by} of its code, and {known[name].module} is "
            f"now at {known[name].version}: restore that, or run the sweep again."
        )
    return known[name].load_method(config)
