"""An OpenAI-compatible server as the `llm`. Its client is slow to import, so import this only when needed."""

import json
import logging
import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import openai

from anchoring.config.helpers import KEY_VARIABLE, LlmConfig
from anchoring.errors import UserError
from anchoring.pipeline.labels.instructions import Task
from anchoring.pipeline.workspace import LlmWorkspace
from anchoring.store.cache import Arrays, Shard

logger = logging.getLogger(__name__)


RETRIES = 6
"""After a lost connection, a rate limit or a server error. The waits double, or follow `Retry-After`."""
TIMEOUT = 120
"""Seconds for one attempt."""
MOST_UNANSWERED = 0.1
"""The share of requests that may go unanswered. Beyond it, the fault is unlikely to be the questions'."""

_REFUSALS = (400, 413, 422, 451)
"""The statuses with which a server turns down one request, as for its length or its content."""

_REMEDIES = {
    401: f"check the key in {KEY_VARIABLE}",
    403: f"check the key in {KEY_VARIABLE}",
    400: "check llm.id, and set llm.temperature=null if the model refuses one",
    404: "check llm.id, and that llm.url ends before /chat/completions, usually with /v1",
    429: "lower llm.concurrency, or wait",
}


class _ServerError(Exception):
    """What the server did, and the remedy."""


class _Unanswered(_ServerError):
    """One request got no usable reply, though the next may. Nothing is cached for it."""


def replies(workspace: LlmWorkspace, label: str, task: Task, requests: Sequence[str]) -> list[str]:
    """The server's reply to each request, without any reasoning that comes before it.

    A request that the server refuses, or does not answer in full, is logged and counted, and gets "".
    """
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
        shards, asked = {}, {}
        for request in requests:
            messages = [*task.conversation(), {"role": "user", "content": request}]
            shard = shards[request] = Shard.of(
                workspace.config.cache,
                "server",
                [config.model.id, str(client.base_url), config.temperature, messages],
                partial(_ask, client, config, key, messages),
            )
            asked[shard.path] = request.partition("\n")[0]
        texts: dict[Path, str] = {}

        def fetch(shard: Shard) -> None:
            try:
                texts[shard.path] = shard.read()["text"].tobytes().decode()
            except _ServerError as error:
                problem = f"The server at {config.url} {error}"
                texts[shard.path] = ""
                allowed = min(max(1, MOST_UNANSWERED * len(shards)), len(shards) - 1)
                if not isinstance(error, _Unanswered) or list(texts.values()).count("") > allowed:
                    raise UserError(
                        f"{problem}. It was asked {asked[shard.path]!r}. Then run again: its replies so far "
                        "are cached."
                    ) from None
                logger.warning("The rules stand in for the llm on %r. %s.", asked[shard.path], problem)

        sized = [(shard, 1) for shard in shards.values()]
        workspace.share_out(label, sized, "request", config.concurrency, fetch)
        for shard in shards.values():
            if shard.path not in texts:  # it was cached earlier, or by another job
                fetch(shard)
    said = [texts[shards[request].path] for request in requests]
    workspace.unanswered += [not text for text in said]
    return said


def _read_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise UserError(
            f"{KEY_VARIABLE} holds a space or a character that no key has: set it to the key alone."
        )
    return key


def _ask(client: openai.OpenAI, config: LlmConfig, key: str, messages: list[Any]) -> Arrays:
    def quoted(text: str) -> str:
        said = " ".join((text.replace(key, "<key>") if key else text).split())[:200]
        return f" ({said})" if said else ""

    body, kind = "", _ServerError
    try:
        body = _post(client, config, messages)
        choice = json.loads(body)["choices"][0]
        text = _text_of(choice["message"].get("content"))
    except openai.APIStatusError as error:
        status = error.status_code
        # A server that refuses a key often quotes a part of it.
        said = "" if status in (401, 403) else quoted(error.response.text)
        problem = f"answered {status}{said}: {_REMEDIES.get(status, 'check the server')}"
        kind = _Unanswered if status in _REFUSALS else _ServerError
    except openai.APIConnectionError:
        problem = (
            f"gave no answer in {RETRIES + 1} attempts: check that it runs and that this machine reaches it"
        )
    except (openai.OpenAIError, ValueError, AttributeError, LookupError, TypeError):
        problem = (
            f"did not answer with a chat completion{quoted(body)}: check the server, and llm.url, which "
            "usually ends with /v1"
        )
    else:
        ending = choice.get("finish_reason")
        if ending == "length":
            raise _Unanswered(
                f"stopped with finish_reason=length at llm.max_tokens={config.max_tokens}: raise that"
            )
        if not text or ending == "content_filter":
            raise _Unanswered(
                f"sent an empty or filtered reply{quoted(json.dumps(choice))}: check the server"
            )
        return {"text": np.frombuffer(text.encode(errors="replace"), np.uint8)}
    # Raised out here, so that the error carries no exception that holds the request and its key.
    raise kind(problem)


def _post(client: openai.OpenAI, config: LlmConfig, messages: list[Any]) -> str:
    """The body of the server's response."""
    options: dict[str, Any] = {} if config.temperature is None else {"temperature": config.temperature}
    create = partial(
        client.chat.completions.with_raw_response.create, model=config.model.id, messages=messages, **options
    )
    try:
        return create(max_tokens=config.max_tokens).text
    except openai.BadRequestError as error:
        # OpenAI's reasoning models insist on the limit's newer name, which some other servers ignore.
        if "max_completion_tokens" not in error.response.text:
            raise
    return create(max_completion_tokens=config.max_tokens).text


def _text_of(content: Any) -> str:
    """A message's content, which may be null or a list of parts, without its reasoning."""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type", "text") == "text")
    return re.sub(r"(?s)^.*</think>", "", content or "").strip()
