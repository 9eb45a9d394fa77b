"""Reads chat messages in the forms that data sets use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from textopt_core.errors import SetupError
from textopt_core.utils.json_values import as_text

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool", "function")}
_ROLES |= {"human": "user", "ai": "assistant", "gpt": "assistant"}
_MESSAGE_FIELDS = ("name", "tool_calls", "tool_call_id")


def conversation(value: Any) -> list[dict[str, Any]]:
    """A list of chat messages in OpenAI's form, or no messages if the value is anything else.

    It also reads LangChain's serialized messages, and ShareGPT's `from` with `value`.
    """
    turns = []
    for given in value if isinstance(value, list) else ():
        if not isinstance(given, Mapping):
            return []
        inner = given.get("data") or given.get("kwargs")
        fields = {**given, **inner} if isinstance(inner, Mapping) else given
        named = fields.get("role") or fields.get("type") or fields.get("from")
        role = _ROLES.get(str(named).lower())
        if role is None or not fields.keys() & {"content", "value", "tool_calls"}:
            return []
        more = {name: fields[name] for name in _MESSAGE_FIELDS if fields.get(name)}
        turns.append({"role": role, "content": fields.get("content", fields.get("value")), **more})
    return turns


def refuse_answered(given: Any) -> None:
    """Refuse an input that is a chat, or has one in `messages`, that ends with the assistant."""
    turns = conversation(given.get("messages") if isinstance(given, Mapping) else given)
    if turns and turns[-1]["role"] == "assistant":
        raise SetupError(
            "its messages end in the assistant's turn, which would show the model an answer. "
            "Remove that turn. To have a whole conversation graded, send it as a transcript, in a "
            "variable that is not named 'messages'."
        )


def text_of(message: Mapping[str, Any]) -> str | None:
    """A message's content, without any parts that are not text."""
    content = message["content"]
    if isinstance(content, list):
        return "".join(p.get("text", "") if isinstance(p, Mapping) else str(p) for p in content)
    return content if content is None else as_text(content)
