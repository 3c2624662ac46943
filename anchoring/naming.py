"""What the names of results and cache files are made from."""

import hashlib
import json
import re
from typing import Any

METHOD_VERSION = 5
"""Raise this with any change to the code that alters results: reruns then make new jobs beside the old."""


def digest(value: Any) -> str:
    """A stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def slug(*parts: str) -> str:
    return "-".join(re.sub(r"[^a-z0-9._]+", "-", part.lower()).strip("-.")[:60] for part in parts)
