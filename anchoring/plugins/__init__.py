"""The extension points: studies, detectors and anchors. docs/plugins.md shows how to write one.

Importing this package loads neither torch, pandas nor matplotlib.
"""

from anchoring.plugins.kinds import KNOCKOUT, Anchor, Cost, DetectorMethod, Limit, Needs, Plugin, Study
from anchoring.plugins.registry import (
    anchors,
    detectors,
    find_anchor,
    find_detector,
    find_study,
    import_named,
    import_plugins,
    register,
    search_path,
    studies,
)
from anchoring.plugins.settings import (
    config_from,
    config_values,
    default_settings,
    settings_types,
)

__all__ = [
    "KNOCKOUT",
    "Anchor",
    "Cost",
    "DetectorMethod",
    "Limit",
    "Needs",
    "Plugin",
    "Study",
    "anchors",
    "config_from",
    "config_values",
    "default_settings",
    "detectors",
    "find_anchor",
    "find_detector",
    "find_study",
    "import_named",
    "import_plugins",
    "register",
    "search_path",
    "settings_types",
    "studies",
]
