"""What every adapter for chat prompts decides alike: names, where examples go, and chat rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from textopt_core.protocols.errors import SetupError
from textopt_core.protocols.plain import as_text

DEMOS = "demos"

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool", "function")}
_ROLES |= {"human": "user", "ai": "assistant", "gpt": "assistant"}
_MESSAGE_FIELDS = ("name", "tool_calls", "tool_call_id")


class Turn(NamedTuple):
    """One message of a prompt. "history" is a place for earlier messages."""

    role: Literal["system", "user", "assistant", "history", "other"]
    has_variables: bool


def numbered(names: Iterable[str]) -> list[str]:
    """The names, made distinct: system, system2, system3."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}{seen[name]}")
    return distinct


def is_instruction(turns: Sequence[Turn], index: int) -> bool:
    """Whether a message may be rewritten. An exchange that the user wrote as an example may not."""
    turn, answered = turns[index], [each.role for each in turns[index + 1 : index + 2]]
    is_example = not turn.has_variables and answered == ["assistant"]
    return turn.role == "system" or (turn.role == "user" and not is_example)


def question_turns(turns: Sequence[Turn]) -> list[int]:
    """The user's messages that carry a row. A demo repeats them with its own values."""
    return [index for index, turn in enumerate(turns) if turn.role == "user" and turn.has_variables]


def demo_place(turns: Sequence[Turn]) -> int | None:
    """Where demos go: after the instructions and fixed examples, before the conversation."""
    if not (questions := question_turns(turns)):
        return None
    return min([questions[0], *(i for i, turn in enumerate(turns) if turn.role == "history")])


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
    """Refuse an input that is a chat with the assistant's turn last, or has one in `messages`."""
    turns = conversation(given.get("messages") if isinstance(given, Mapping) else given)
    if turns and turns[-1]["role"] == "assistant":
        raise SetupError(
            "its messages end in the assistant's turn, which would show the model an answer. "
            "Remove that turn. To have a whole conversation graded, send it as a transcript, in a "
            "variable that is not named 'messages'."
        )


def text_of(message: Mapping[str, Any]) -> str | None:
    """A message's content, less any parts that are not text."""
    content = message["content"]
    if isinstance(content, list):
        return "".join(p.get("text", "") if isinstance(p, Mapping) else str(p) for p in content)
    return content if content is None else as_text(content)


def is_system(message: Mapping[str, Any]) -> bool:
    return message["role"] in ("system", "developer")


def as_question(value: Any) -> Any:
    """A row's value in a demo, where a conversation is one user message."""
    turns = conversation(value)
    return _transcript([turn for turn in turns if not is_system(turn)] or turns) if turns else value


def printable(value: Any) -> Any:
    """A row's value for a template, which may loop over a conversation or print its transcript."""
    return _Conversation(value) if conversation(value) else value


class _Conversation(list[Any]):
    def __str__(self) -> str:
        return _transcript(conversation(self))


def _transcript(turns: Sequence[Mapping[str, Any]]) -> str:
    """A conversation as one text. A lone message needs no role."""
    if len(turns) == 1:
        return text_of(turns[0]) or ""
    lines = (f"{t['role']}: {text_of(t) or as_text(t.get('tool_calls', ''))}" for t in turns)
    return "\n".join(lines)
