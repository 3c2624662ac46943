"""Every check of the machine that would run the jobs."""

from collections.abc import Iterator, Sequence
from functools import partial

from anchoring.config import Config
from anchoring.doctor.findings import Finding, attempt
from anchoring.doctor.installation import check_folders, check_versions
from anchoring.doctor.logins import check_hub, check_wandb

_REINSTALL = "Install anchoring again, in a new environment."


def check_machine(config: Config, dtypes: Sequence[str], *, logins: bool = True) -> Iterator[Finding]:
    yield from attempt("versions", check_versions, _REINSTALL)
    yield from attempt("folders", partial(check_folders, config), "Check output_dir, cache_dir and HF_HOME.")
    if logins:
        yield from check_logins(config)
    yield from attempt("torch", partial(_check_hardware, config, dtypes), _REINSTALL)


def check_logins(config: Config) -> Iterator[Finding]:
    yield from attempt("hub", check_hub, _REINSTALL)
    yield from attempt("W&B", partial(check_wandb, config.wandb), _REINSTALL)


def _check_hardware(config: Config, dtypes: Sequence[str]) -> Iterator[Finding]:
    from anchoring.doctor.hardware import check_hardware  # a torch that cannot be imported is a finding too

    return check_hardware(config.device, dtypes, config.model.quantization)
