"""Reads chat messages in the forms that data sets use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from textopt_core.errors import SetupError
from textopt_core.utils.json_values import Json, as_text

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


def without_repeated_history(value: Json) -> Json:
    """The value with a short note in place of messages that an earlier list in it has.

    Each call of an agent is sent all earlier messages, so a trajectory grows quadratically.
    """
    seen: Counter[str] = Counter()

    def visit(part: Json, name: str = "") -> Json:
        if isinstance(part, dict):
            return {key: visit(each, key) for key, each in part.items()}
        if not isinstance(part, list):
            return part
        if name != "messages" and not any(map(_is_message, part)):
            return [visit(each) for each in part]
        counts: Counter[str] = Counter()
        is_old = []
        for key in map(repr, part):  # a message that the agent itself repeats is new
            counts[key] += 1
            is_old.append(counts[key] <= seen[key])
        seen.update(counts - seen)
        kept: list[Json] = []
        for old, group in groupby(zip(is_old, part, strict=True), key=lambda pair: pair[0]):
            run = [message for _, message in group]
            kept += [f"[{len(run)} earlier messages, as above]"] if old and run[1:] else run
        return kept

    return visit(value)


def _is_message(value: Json) -> bool:
    """Whether a value is a message, also in the short form `{"human": "..."}`."""
    is_short_form = isinstance(value, dict) and len(value) == 1 and value.keys() & {"human", "ai"}
    return bool(is_short_form or conversation([value]))
