"""An OpenAI-compatible server as the `llm`. Each reply is cached as soon as it comes."""

import os
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import openai

from anchoring.config.llm import KEY_VARIABLE, LlmConfig
from anchoring.errors import UserError
from anchoring.pipeline.labels.instructions import Task
from anchoring.pipeline.labels.llm_workspace import LlmWorkspace
from anchoring.store.cache import Arrays, Shard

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
