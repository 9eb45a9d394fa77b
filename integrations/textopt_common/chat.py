"""Shared rules for chat prompts: component names, the place of demos, and transcripts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from textopt_core.integration import as_text, conversation, text_of

DEMOS = "demos"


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
    """Whether a message may be rewritten. The user's own few-shot examples may not."""
    turn, answered = turns[index], [each.role for each in turns[index + 1 : index + 2]]
    is_example = not turn.has_variables and answered == ["assistant"]
    return turn.role == "system" or (turn.role == "user" and not is_example)


def question_turns(turns: Sequence[Turn]) -> list[int]:
    """The indexes of the user messages with variables. A demo repeats these with its values."""
    return [index for index, turn in enumerate(turns) if turn.role == "user" and turn.has_variables]


def demo_place(turns: Sequence[Turn]) -> int | None:
    """Where demos go: after the instructions and fixed examples, before the conversation."""
    if not (questions := question_turns(turns)):
        return None
    return min([questions[0], *(i for i, turn in enumerate(turns) if turn.role == "history")])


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
