"""The folders that each release saved, which the `make_*.py` script of the same name made."""

from pathlib import Path

FIRST, SECOND = (Path(__file__).with_name(commit) for commit in ("36ff9fc", "238c048"))
RELEASES = (FIRST, SECOND)
REFERENCE = FIRST / "export"
"""The tables and `sweep.json` of the reference study, as the first release exported them."""
