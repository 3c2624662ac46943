"""Where jobs run."""

from typing import Literal

from anchoring.config.base import section


@section
class LauncherConfig:
    name: Literal["local", "slurm"] = "local"
