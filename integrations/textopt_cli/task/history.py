"""Decides from the prompt whether a chat's last assistant turn is history or the answer."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from textopt_cli.data.layouts import RemovedTurn
from textopt_cli.data.names import key
from textopt_cli.data.nested import field_name
from textopt_core import SetupError


class PromptInputs(NamedTuple):
    """Where a prompt uses a row's columns.

    Attributes:
        by_message: The columns that fill each message. One list has all if the order is unknown.
        ends_in_variable: Whether the prompt's last message is a single variable and nothing else.
    """

    by_message: Sequence[Sequence[str]] = ()
    ends_in_variable: bool = False


def is_history(removed: Sequence[RemovedTurn], inputs: PromptInputs, file: Path) -> bool:
    """Whether the turns that the loader removed are history, and so must be put back.

    They are the answer if the chat is the only input, or if it ends the request. They are history
    if a later message has another input and the rows have a different reference answer.

    Raises:
        SetupError: They could be either.
    """
    if not removed:
        return False
    chat, references = removed[0].path, {turn.reference for turn in removed}
    columns = [(i, column) for i, group in enumerate(inputs.by_message) for column in group]
    chat_at = [i for i, column in columns if _is_chat(column, chat) or _contains(column, chat)]
    others_at = [
        i
        for i, column in columns
        if not _is_chat(column, chat)
        and (not _contains(column, chat) or any(turn.has_other_inputs for turn in removed))
    ]
    if not chat_at or not others_at:
        return False
    is_followed = max(others_at) > max(chat_at)
    if is_followed and "different" in references:
        return True
    ends_request = inputs.ends_in_variable and max(chat_at) > max(others_at)
    if ends_request or (references == {"same"} and not is_followed):
        return False
    raise SetupError(
        f"{file}: {chat!r} ends in the assistant's turn, and the prompt also has another input, so "
        "that turn could be either history or the answer. If it is history, rename the column to "
        "'history', put {history} before the question in the prompt, and keep any reference answer "
        "in a column of its own. If it is the answer, move it from the chat to such a column."
    )


def _is_chat(column: str, chat: str) -> bool:
    """A nested field may be named by its own name instead of its path."""
    return key(column) in (key(chat), key(field_name(chat)))


def _contains(column: str, chat: str) -> bool:
    return chat.startswith(f"{column}.")
