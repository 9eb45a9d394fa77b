"""Refuses an input that the runnable would not pass on to its model as meant."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.messages import convert_to_openai_messages
from langchain_core.prompts import BasePromptTemplate, ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnablePassthrough, RunnableSequence
from langchain_core.runnables.base import RunnableBindingBase

from textopt_core import SetupError
from textopt_core.integration import option, refuse_answered
from textopt_langchain.private import input_keys, parallel_steps


@dataclass(frozen=True)
class InputNeeds:
    """What can be told from a runnable's first step. By default, nothing.

    Attributes:
        variables: Those of the prompt that it starts with.
        whole: The variable that `{"name": RunnablePassthrough()} | prompt` gives the whole input.
        state_keys: Those that the graph it starts with reads. A graph drops all others silently.
        last_turns: The variable whose messages end the request. Earlier ones are only history.
    """

    variables: tuple[str, ...] = ()
    whole: str | None = None
    state_keys: tuple[str, ...] = ()
    last_turns: str | None = "messages"

    @classmethod
    def of(cls, runnable: Any) -> Self:
        first, second = runnable, None
        while isinstance(first, RunnableSequence | RunnableBindingBase):
            if isinstance(first, RunnableSequence):
                first, second = first.steps[:2]
            else:
                first = first.bound
        steps = parallel_steps(first)
        passed = (n for n in _variables(second) if type(steps.get(n)) is RunnablePassthrough)
        return cls(_variables(first), next(passed, None), input_keys(first), _last_turns(first))

    def check(self, given: Any) -> None:
        turns = given.get(self.last_turns) if isinstance(given, Mapping) else given
        if isinstance(turns, list | tuple):
            with suppress(ValueError, NotImplementedError, TypeError, KeyError):  # it is no message
                turns = convert_to_openai_messages(turns[-1:])
            refuse_answered(turns)
        if not isinstance(given, Mapping):
            return
        if self.whole:
            raise SetupError(
                f"the chain puts its whole input into {{{self.whole}}}, so the model would be sent "
                f"a dict. Map the row to its text with {option('to_input', '...')}."
            )
        if missing := [name for name in self.variables if name not in given]:
            need = f"the prompt needs {_listed(missing)}"
        elif self.state_keys and not any(key in given for key in self.state_keys):
            need = f"the graph reads only {_listed(self.state_keys)}"
        else:
            return
        raise SetupError(
            f"{need}, but the row's input has {_listed(given)}. "
            f"Map the row with {option('to_input', '...')}."
        )


def _variables(step: Any) -> tuple[str, ...]:
    return tuple(step.input_variables) if isinstance(step, BasePromptTemplate) else ()


def _last_turns(step: Any) -> str | None:
    messages: list[Any] = step.messages if isinstance(step, ChatPromptTemplate) else []
    names = [m.variable_name if isinstance(m, MessagesPlaceholder) else None for m in messages]
    if names and names[-1] not in (None, "agent_scratchpad"):
        return names[-1]
    is_history = "messages" in names and any(
        getattr(each, "prompt", None) and each.input_variables
        for each in messages[names.index("messages") :]
    )
    return None if is_history else "messages"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "nothing"
