"""Measure how language models encode the truth of their own answers.

docs/python.md shows the library, and docs/plugins.md how to add a study, a detector or an anchor.
"""

import os
from importlib import import_module
from typing import Any

from anchoring import detection, studies  # noqa: F401 - importing them registers the built-in plug-ins

# torch's threads spin while they wait, by default 300,000 times, and so keep the thread that they wait for
# off a busy machine's cores. OpenMP reads this once, when torch is imported. See docs/performance.md.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

# Resolved on first use, so that `import anchoring` loads neither torch nor pandas.
_EXPORTS = {
    # Running, reading and using results
    "run": "anchoring.api",
    "load_results": "anchoring.report.results",
    "Tracer": "anchoring.detection.tracer",
    "Detector": "anchoring.detection.detector",
    "Question": "anchoring.data.questions",
    "grade": "anchoring.text.grading",
    "UserError": "anchoring.errors",
    # Editing a forward pass
    "AddVector": "anchoring.lm.engine.edits",
    "Edit": "anchoring.lm.engine.edits",
    "Knockout": "anchoring.lm.engine.edits",
    "RemoveDirection": "anchoring.lm.engine.edits",
    "Row": "anchoring.lm.engine.layout",
    # Writing a plug-in
    "register": "anchoring.plugins",
    "Anchor": "anchoring.plugins",
    "Cost": "anchoring.plugins",
    "DetectorMethod": "anchoring.plugins",
    "Needs": "anchoring.plugins",
    "Study": "anchoring.plugins",
    "StudyRequest": "anchoring.job",
    "Findings": "anchoring.pipeline.probed",
    "ProbedJob": "anchoring.pipeline.probed",
    "NotApplicable": "anchoring.errors",
    "Evidence": "anchoring.detection.training",
    "Method": "anchoring.detection.methods",
    "Training": "anchoring.detection.training",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'anchoring' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return __all__
