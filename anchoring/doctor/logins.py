"""The logins to the Hugging Face hub and to W&B, each through its own client."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace

from anchoring.config import WandbConfig
from anchoring.doctor.findings import Finding
from anchoring.errors import UserError
from anchoring.report.wandb.tracking import check_login

_HUB_TIMEOUT_S = 15
_PREFETCH = "Run `anchoring prefetch` where there is a network, and set launcher.offline=true for SLURM."


def check_hub() -> Iterator[Finding]:
    from huggingface_hub import constants, get_token

    if constants.HF_HUB_OFFLINE:
        yield Finding("warn", "hub", f"HF_HUB_OFFLINE is set, so nothing can be downloaded. {_PREFETCH}")
        return
    if not get_token():
        yield Finding("warn", "hub", "Not logged in. For gated models such as Llama, run `hf auth login`.")
        return
    try:
        yield Finding("ok", "hub", f"logged in as {_hub_user()}")
    except Exception as error:  # the hub's HTTP client, and so its errors, differ between releases
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status == 401:
            yield Finding("fail", "hub", "The token was refused: correct HF_TOKEN, or run `hf auth login`.")
        else:
            cause = f"HTTP {status}" if status else type(error).__name__
            yield Finding("warn", "hub", f"The hub did not confirm the login ({cause}). {_PREFETCH}")


def _hub_user() -> str:
    """`whoami` takes no timeout, and a firewall may never answer it."""
    from huggingface_hub import HfApi

    answer: Future[str] = Future()

    def ask() -> None:
        try:
            answer.set_result(HfApi().whoami()["name"])
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return answer.result(_HUB_TIMEOUT_S)


def check_wandb(wandb: WandbConfig) -> Iterator[Finding]:
    if wandb.mode == "disabled":
        yield Finding("ok", "W&B", "not used, since wandb.mode=disabled")
        return
    try:
        known = check_login(replace(wandb, mode="online"))
    except UserError as error:
        if wandb.mode == "online":
            raise
        yield Finding("warn", "W&B", f"Runs stay offline. {error}")
    else:
        if known:
            yield Finding("ok", "W&B", "credentials found; `wandb login --verify` tries them on the service")
        else:
            yield Finding("warn", "W&B", "The login could not be checked: run `wandb login --verify`.")
