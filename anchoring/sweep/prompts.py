"""Showing a sweep's prompts before any job runs. Only a chat needs the tokenizer, which is slow to import."""

import logging
from contextlib import suppress

from anchoring.config import PromptConfig
from anchoring.data.load import sample_of
from anchoring.data.questions import Question
from anchoring.errors import UserError
from anchoring.job import Job
from anchoring.lm.prompting.template import between_rules, fill, with_passage
from anchoring.sweep.plan import UNRESOLVED, Plan, Task

log = logging.getLogger(__name__)


def show_prompts(plan: Plan) -> None:
    """Print one prompt for each of the sweep's prompt settings, from the first sound job that has them."""
    firsts: dict[PromptConfig, Task] = {}
    for task in sorted(plan.tasks, key=lambda task: bool(task.problems)):
        firsts.setdefault(task.job.config.prompt, task)
    for task in firsts.values():
        config = task.job.config
        heading, text = _prompt(task, _first_question(task.job))
        print(f"\nOne prompt of {config.model.name} with prompt={config.prompt.name}, {heading}:")
        print(between_rules(text))


def _first_question(job: Job) -> Question:
    """A placeholder stands in for rows that are on the hub, or that failed a check."""
    config = job.config
    if config.dataset.path or config.data_dir or not config.dataset.hub:
        with suppress(UserError):
            return sample_of(config, job.data_fingerprint).questions[0]
    return Question("", "{question}", context="{context}" if config.dataset.columns.context else None)


def _prompt(task: Task, question: Question) -> tuple[str, str]:
    """What the text is, and the text. If the job would refuse this prompt, that joins the task's problems."""
    job = task.job
    model, prompt = job.config.model, job.config.prompt
    if not prompt.chat or model.chat is False:
        template = with_passage(prompt.template) if question.context else prompt.template
        text, _ = fill(template, question.text, question.context or "")
        return "exactly as the model gets it after any BOS token", text
    if not job.model_commit.startswith(UNRESOLVED):
        from anchoring.lm.prompting.prompts import Prompter
        from anchoring.lm.tokenizer import load_tokenizer

        try:
            prompter = Prompter(load_tokenizer(model, job.model_commit), prompt, model.chat)
        except UserError as error:
            log.warning("%s", error)
        else:
            if not task.done and (problem := prompter.chat_problem(model)):
                task.problems.append(problem)
            return "exactly as the model gets it", prompter.model_input(question.text, question.context)
    turns = "\n\n".join(filter(None, (prompt.system, prompt.user)))
    text, _ = fill(turns, question.text, question.context or "")
    return "without the model's chat template, which could not be applied here", text
