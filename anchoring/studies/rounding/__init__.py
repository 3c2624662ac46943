"""Rounding: some examples again in float32. Every job in a lower precision runs it unasked."""

from typing import Any

from anchoring.config import Config
from anchoring.plugins import Cost, Study, register

LIMIT_KEY = "audit.float32_limit"
DEFAULT_LIMIT = 200


class _Rounding(Study):
    """Its one setting is among the audit's, whose table repeats its rows."""

    def identity(self, config: Config) -> dict[str, Any]:
        return {LIMIT_KEY: config.plugin_settings.get("audit", {}).get("float32_limit", DEFAULT_LIMIT)}


register(
    _Rounding(
        "rounding",
        f"{__name__}.measure:run",
        f"{__name__}.report:SECTION",
        only_add_rows=(LIMIT_KEY,),
        cost=Cost(passes=3),
    )
)
