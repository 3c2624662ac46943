"""The built-in studies, a folder each.

A study's `__init__.py` registers its name, settings, needs and cost, and imports neither torch nor pandas.
`measure.py` runs the model, and `report.py` turns the saved rows into tables, figures and sentences.
"""

from importlib import import_module

_IN_REPORT_ORDER = (
    "knockout",
    "robustness",
    "sources",
    "restatement",
    "candidates",
    "tokens",
    "heads",
    "behaviour",
    "saliency",
    "patching",
    "answer_only",
    "boundary",
    "awareness",
    "rounding",
    "audit",
    "detectors",
    "transfer",
)

for _name in _IN_REPORT_ORDER:
    import_module(f"{__name__}.{_name}")
