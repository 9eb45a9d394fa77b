"""Gives each rollout its own checkpointer, store, chat history and copy of its input."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.messages import BaseMessage

from textopt_core import SetupError
from textopt_langchain.objects import STATE
from textopt_langchain.private import is_a
from textopt_langchain.walk import Changes, Walk


class Isolation:
    """The checkpointers, stores, node caches and chat histories in a runnable."""

    def __init__(self, walk: Walk, make_store: Callable[[], Any] | None) -> None:
        self._make_store = make_store
        self._state = [node.value for node in walk if is_a(node.value, *STATE)]
        self._histories = [
            node.value.get_session_history
            for node in walk
            if is_a(node.value, "RunnableWithMessageHistory")
        ]
        self._has_threads = any(is_a(node.value, "Pregel") for node in walk)
        if reason := walk.obstacle([*self._state, *self._histories]):
            raise SetupError(
                f"Rollouts would write to your own checkpointer, store or cache: {reason}, so it "
                "cannot be given a fresh one. Let the node take the store from its runtime."
            )

    @property
    def is_needed(self) -> bool:
        return bool(self._state or self._histories)

    def added_to(self, changes: Changes) -> Changes:
        """`changes`, with a new in-memory replacement for each of those objects."""
        fresh = {id(each): self._stand_in(each) for each in self._state}
        fresh |= {id(each): _fresh_history(each) for each in self._histories}
        return replace(changes, swaps=changes.swaps | fresh)

    def new_thread(self) -> dict[str, str]:
        """The `configurable` of one rollout."""
        keys = {"thread_id": self._has_threads, "session_id": self._histories}
        return {key: str(uuid.uuid4()) for key, is_used in keys.items() if is_used}

    def _stand_in(self, state: Any) -> Any:
        if is_a(state, "BaseCache"):
            return None
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.store.memory import InMemoryStore

        if is_a(state, "BaseStore"):
            return (self._make_store or InMemoryStore)()
        return InMemorySaver(serde=state.serde)


def own_copy(given: Any) -> Any:
    """A copy of an input, since reducers append to lists and give messages ids."""
    if type(given) is dict:
        return {key: own_copy(value) for key, value in given.items()}
    if type(given) is list:
        return [own_copy(each) for each in given]
    return given.model_copy() if isinstance(given, BaseMessage) else given


def _fresh_history(get_history: Callable[..., Any]) -> Callable[..., Any]:
    history = InMemoryChatMessageHistory()
    return wraps(get_history)(lambda *args, **kwargs: history)
