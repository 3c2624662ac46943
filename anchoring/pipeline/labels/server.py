"""The workspace in which the `llm` runs, and an OpenAI-compatible server in its place."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import openai

from anchoring.config.helpers import KEY_VARIABLE, LlmConfig
from anchoring.errors import UserError
from anchoring.pipeline.labels.instructions import Task
from anchoring.pipeline.workspace import Workspace
from anchoring.store.cache import Arrays, Shard
from anchoring.store.locks import compute_once


@dataclass
class LlmWorkspace(Workspace):
    """Its `checkpoint` is the `llm`, unless that is a server.

    No cache key holds the job's own model, so all the jobs on one data set need the same question spans.
    """

    verdicts: list[bool | None] = field(default_factory=list)
    """What the judge has said so far; None for a reply that was neither yes nor no."""

    def fill(self, label: str, shards: list[tuple[Shard, int]], unit: str = "example") -> Iterator[Arrays]:
        self.share_out(label, shards, unit)
        return super().fill(label, shards, unit)

    def share_out(self, label: str, shards: list[tuple[Shard, int]], unit: str, threads: int = 1) -> None:
        """Return when every shard is cached. Those that another job is computing are left to it."""
        if missing := [(shard, size) for shard, size in shards if not shard.path.exists()]:
            with (
                self.bar(label, sum(size for _, size in missing), unit) as bar,
                closing(compute_once([shard for shard, _ in missing], threads)) as cached,
            ):
                for _, size in missing:  # they may end in another order, which only the bar would show
                    with bar.working_on(size):
                        next(cached)


RETRIES = 6
"""After a lost connection, a rate limit or a server error. The waits double, or follow `Retry-After`."""
TIMEOUT = 120
"""Seconds for one attempt."""

_REMEDIES = {
    401: f"check the key in {KEY_VARIABLE}",
    403: f"check the key in {KEY_VARIABLE}",
    400: "check llm.id, and set llm.temperature=null if the model refuses one",
    404: "check llm.id, and that llm.url ends before /chat/completions, usually with /v1",
    429: "lower llm.concurrency, or wait",
}


def replies(workspace: LlmWorkspace, label: str, task: Task, requests: Sequence[str]) -> list[str]:
    """The server's reply to each request, without any reasoning that comes before it."""
    config, key = workspace.config.llm, _read_key()
    # Left to itself, the client sends an OpenAI account's key and ids from the environment to any server.
    no_account: dict[str, Any] = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.Omit())
    with openai.OpenAI(
        base_url=config.url,
        api_key=key or "none",
        default_headers=no_account,
        max_retries=RETRIES,
        timeout=TIMEOUT,
    ) as client:
        shards = {}
        for request in requests:
            messages = [*task.conversation(), {"role": "user", "content": request}]
            compute = partial(_ask, client, config, key, messages)
            shards[request] = Shard.of(
                workspace.config.cache, "server", [config.server_settings, messages], compute
            )
        workspace.share_out(label, [(shard, 1) for shard in shards.values()], "request", config.concurrency)
        texts = {request: shard.read()["text"].tobytes().decode() for request, shard in shards.items()}
    return [re.sub(r"(?s)^.*</think>", "", texts[request]).strip() for request in requests]


def _read_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise UserError(
            f"{KEY_VARIABLE} holds a space or a character that no key has: set it to the key alone."
        )
    return key


def _ask(client: openai.OpenAI, config: LlmConfig, key: str, messages: list[Any]) -> Arrays:
    def without_key(text: str) -> str:
        return text.replace(key, "<key>") if key else text

    options: dict[str, Any] = {} if config.temperature is None else {"temperature": config.temperature}
    try:
        completion = client.chat.completions.create(model=config.id, messages=messages, **options)
        text = (completion.choices[0].message.content or "").strip()
    except openai.APIStatusError as error:
        remedy = _REMEDIES.get(error.status_code, "check the server")
        # A server that refuses a key often quotes a part of it.
        said = (
            ""
            if error.status_code in (401, 403)
            else " ".join(without_key(error.response.text).split())[:200]
        )
        problem = f"answered {error.status_code}{f' ({said})' if said else ''}: {remedy}"
    except openai.APIConnectionError:
        problem = (
            f"gave no answer in {RETRIES + 1} attempts: check that it runs and that this machine reaches it"
        )
    except (openai.OpenAIError, ValueError, AttributeError, LookupError, TypeError):
        problem = "did not answer with a chat completion: check llm.url, which usually ends with /v1"
    else:
        return {"text": np.frombuffer(text.encode(errors="replace"), np.uint8)}
    # Raised out here, so that the error carries no exception that holds the request and its key.
    raise UserError(f"The server at {config.url} {problem}. Then run again: its replies so far are cached.")
