"""Downloading a sweep's models and data sets, for compute nodes without a network."""

from anchoring.errors import UserError
from anchoring.lm.loading import hub
from anchoring.sweep.console import complain
from anchoring.sweep.plan import UNRESOLVED, Plan, models


def prefetch(plan: Plan) -> int:
    """Fetch all that can be had. Making the plan has already read, and so fetched, each data set."""
    problems = plan.problems
    wanted = {(model.id, commit): model for task in plan.pending for model, commit in models(task.job)}
    for (id, commit), model in wanted.items():
        if commit.startswith(UNRESOLVED):
            continue
        try:
            print(
                f"{id}{f' with {model.adapter}' if model.adapter else ''}: {hub.download(model, commit)}",
                flush=True,
            )
        except UserError as error:
            problems.append(str(error))
    for problem in dict.fromkeys(problems):
        complain(problem)
    if not problems:
        print("Every model and data set that the sweep still needs is on disk.")
    return 1 if problems else 0
