"""Finding a model's files, on the hub or in folders. Imports neither torch nor transformers.

`models.py` treats a model and its adapter as one thing with one commit. It fetches each through
`repository.py`, and reads an adapter's own files through `adapter_files.py`.
"""

from anchoring.lm.loading.hub.models import (
    adapter_folder,
    download,
    has_adapter,
    missing_weights,
    moved,
    on_disk,
    pins_of,
    read_config,
    resolve_commit,
    spelled_out,
)
from anchoring.lm.loading.hub.repository import is_remote, local_folder

__all__ = [
    "adapter_folder",
    "download",
    "has_adapter",
    "is_remote",
    "local_folder",
    "missing_weights",
    "moved",
    "on_disk",
    "pins_of",
    "read_config",
    "resolve_commit",
    "spelled_out",
]
