"""Measure how language models encode the truth of their own answers."""

from importlib import import_module
from typing import Any

# Resolved on first use, so that `import anchoring` loads neither torch nor pandas.
_EXPORTS = {
    "Detector": "anchoring.detection.detector",
    "Question": "anchoring.data.questions",
    "UserError": "anchoring.errors",
    "grade": "anchoring.text.grading",
    "load_results": "anchoring.report.results",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'anchoring' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)
