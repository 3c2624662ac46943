"""Cells that hold a conversation: a list of turns, each with a role."""

from typing import Any

_ROLE_KEYS = ("role", "from")
_ASKING, _ANSWERING = ("user", "human"), ("assistant", "gpt", "model", "bot")
_OTHERS = ("system", "developer", "tool")
_ROLES_OF = {"question": _ASKING, "answer": _ANSWERING, "response": _ANSWERING}


def role_of(turn: Any) -> str | None:
    """Who speaks in this turn; None if it is not a turn."""
    roles = (str(turn.get(key)).lower() for key in _ROLE_KEYS) if isinstance(turn, dict) else ()
    return next((role for role in roles if role in (*_ASKING, *_ANSWERING, *_OTHERS)), None)


def is_chat(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and role_of(cell[0]) is not None


def is_wrong_turn(turn: Any, field: str) -> bool:
    """Whether this turn cannot hold the field, as a system prompt cannot be the question."""
    return field in _ROLES_OF and role_of(turn) not in (None, *_ROLES_OF[field])


def name_for(chat: list[Any], field: str) -> str | None:
    """The dotted name of the field's text within the chat, such as `user.content`."""
    turns = [(at, turn) for at, turn in enumerate(chat) if role_of(turn) in _ROLES_OF.get(field, ())]
    if not turns:
        return None
    at, turn = turns[-1]
    key = next((key for key in ("content", "value", "text") if key in turn), "content")
    return f"{role_of(turn) if len(turns) == 1 else at - len(chat)}.{key}"
