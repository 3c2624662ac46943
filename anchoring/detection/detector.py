"""`Detector`: using a saved detector on new questions."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from anchoring import plugins
from anchoring.config import Config, Device
from anchoring.data.questions import Question
from anchoring.detection.arguments import read_questions, require_folder, warn_without_passages
from anchoring.detection.evidence import gather
from anchoring.detection.methods import Method
from anchoring.detection.saved import PORTABLE, FittedModel, find_detectors, read_card, read_parameters
from anchoring.detection.training import Parameters, linear
from anchoring.errors import NotApplicable, UserError
from anchoring.pipeline.activations import read_clean, read_contrast
from anchoring.pipeline.answers import answer, prompter_for
from anchoring.pipeline.examples import Example
from anchoring.pipeline.labels import assistant
from anchoring.pipeline.prepare import find_spans
from anchoring.pipeline.workspace import Workspace

logger = logging.getLogger(__name__)


class Detector:
    """Says how likely an answer is to be right: its own model's, or one that you supply."""

    def __init__(
        self, name: str, parameters: dict[str, Parameters], card: dict[str, Any], model: FittedModel
    ) -> None:
        self.name, self.config, self.method_version = name, model.config, model.method_version
        self._method = _saved_method(name, model.config, card)
        self._parameters, self._card, self._model = parameters, card, model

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

        `detector` defaults to `stacked` if that was saved, else `probe`; `portable` is the one that the
        `transfer` study fitted on all of a model's data sets. `job` is any part of the detectors' path, to
        choose among several; `"version 4"` chooses by method version. `model` is where the same model now
        lives, or that model already loaded, with its `tokenizer`. A model known to be another is refused.
        """
        folder = find_detectors(require_folder(path, job), detector, job)
        card = read_card(folder)
        name = detector or next((one for one in (PORTABLE, "stacked") if one in card["detectors"]), "probe")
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
                "the weights are the same.",
                saved.id,
                source.name,
            )
        return cls(name, parameters, card, fitted)

    def ask(self, questions: str | Question | Sequence[str | Question]) -> pd.DataFrame:
        """A row per question, in order: `question`, `response`, `p_correct`, `pathway` and `dropped`.

        A `Question` is asked after its `context`, and its `response`, if it has one, is scored as it is.
        A refusal or an empty response has no probability, and `dropped` says why.
        """
        return self._table(read_questions(questions))

    def score(
        self, questions: str | Question | Sequence[str | Question], responses: str | Sequence[str]
    ) -> pd.DataFrame:
        """As `ask`, for responses that you already have, one for each question. Nothing is generated."""
        if responses is None:
            raise UserError("score needs a response for each question: use ask to have the model answer.")
        return self._table(read_questions(questions, responses))

    def _table(self, asked: list[Question]) -> pd.DataFrame:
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
        with self._model.workspace() as workspace:
            answers = answer(workspace, asked, prompter_for(workspace.checkpoint, self.config.prompt))
            with assistant.assistant_workspace(workspace) as helper:
                examples, _ = find_spans(workspace, asked, answers, helper)
            usable = [index for index, example in enumerate(examples) if not example.dropped]
            scored = self._score(workspace, [examples[index] for index in usable]) if usable else {}
        table = pd.DataFrame(
            {"question": [one.text for one in asked], "response": [one.text for one in answers]}
        )
        table = table.join(pd.DataFrame(scored, index=usable, columns=["p_correct", "pathway"]))
        return table.assign(dropped=[example.dropped for example in examples]).astype({"p_correct": float})

    def _score(self, workspace: Workspace, examples: list[Example]) -> dict[str, Any]:
        clean = read_clean(workspace, examples)
        contrast = read_contrast(workspace, examples, clean, self.config.knockout.mode)
        own = self._parameters[self.name]
        slope, intercept = own["calibration"]
        try:
            score = self._method.score(own, gather(workspace, examples, clean, contrast))
        except NotApplicable as reason:
            raise UserError(
                f"{self.name} cannot score these answers ({reason}): choose another detector."
            ) from None
        probe, layer = linear(self._parameters["probe"], "probe"), int(self._parameters["probe"]["layer"])
        q_anchored = contrast.flips(probe, layer)
        return {
            "p_correct": (slope * score + intercept).sigmoid().numpy(),
            "pathway": ["Q-Anchored" if flipped else "A-Anchored" for flipped in q_anchored],
        }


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
