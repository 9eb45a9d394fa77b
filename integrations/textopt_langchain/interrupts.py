"""Notices when a graph pauses at an interrupt, and resumes it as the user says."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any, Literal, TypeAlias

from langchain_core.runnables import RunnableConfig

from textopt_core import RunError, SetupError, TextoptError
from textopt_core.integration import Fault, as_async, classify, name_of, option
from textopt_langchain.private import copy_with, is_a

OnInterrupt: TypeAlias = Callable[[Any, Any], Any] | Literal["approve"]

_MAX_RESUMES = 50


class TooManyInterrupts(TextoptError):
    """A graph kept pausing, which fails its row."""


class Interrupts:
    """Runs a runnable to its end. A pause is no answer, so it is resumed or it ends the run.

    It cannot count as a failed row: that would favour a prompt that avoids the guarded step.
    """

    def __init__(self, on_interrupt: OnInterrupt | None) -> None:
        if not (on_interrupt in (None, "approve") or callable(on_interrupt)):
            raise SetupError(
                f'{option("on_interrupt")} takes "approve", or a function of the interrupt\'s '
                f"value and the row, not {on_interrupt!r}."
            )
        self._answer = _approve if on_interrupt == "approve" else on_interrupt

    def fixed_parts(self) -> dict[str, str]:
        return {"on_interrupt": name_of(self._answer)} if self._answer else {}

    def resumable(self, runnable: Any) -> Any:
        """The runnable or, for a graph that lacks the checkpointer to resume, a copy with one."""
        if self._answer is None or not _is_graph(runnable):
            return runnable
        if not is_a(runnable, "Pregel"):
            return copy_with(runnable, bound=self.resumable(runnable.bound))
        from langgraph.checkpoint.memory import InMemorySaver

        return runnable.copy({"checkpointer": runnable.checkpointer or InMemorySaver()})

    async def run(
        self,
        runnable: Any,
        invoke: Callable[[Any, RunnableConfig], Awaitable[Any]],
        given: Any,
        config: RunnableConfig,
        datum: Any,
    ) -> Any:
        """The final output of `invoke`, which calls `runnable`."""
        if "langgraph.pregel" not in sys.modules:
            return await invoke(given, config)
        handler = _handler_class()()
        config = {**config, "callbacks": _with_handler(config["callbacks"], handler)}
        for _ in range(_MAX_RESUMES + 1):
            handler.pause = None
            try:
                output = await invoke(given, config)
            except Exception:
                if handler.pause is None:  # otherwise a later step failed on the unfinished state
                    raise
            if handler.pause is None:
                return output
            if self._answer is None or not _is_graph(runnable):
                raise RunError(self._advice(handler.pause))
            given = await self._resume_input(handler.pause, datum)
        raise TooManyInterrupts(f"The graph paused again after {_MAX_RESUMES} resumes.")

    async def _resume_input(self, pause: Any, datum: Any) -> Any:
        """A static breakpoint asks nothing, and is resumed with None."""
        from langgraph.types import Command

        assert self._answer
        answer = as_async(self._answer)
        try:
            values = {each.id: await answer(each.value, datum) for each in pause.interrupts}
        except Exception as error:
            if isinstance(error, RunError) or classify(error) is not Fault.SYSTEM:
                raise
            message = f"The function of {option('on_interrupt')} raised {type(error).__name__}."
            raise RunError(message, error) from error
        return Command(resume=values) if values else None

    def _advice(self, pause: Any) -> str:
        where = "an interrupt" if pause.interrupts else "interrupt_before or interrupt_after"
        problem = f"The graph paused at {where}, so it gave no answer to score."
        if self._answer:
            return (
                f"{problem} It is a step of another runnable, where it cannot be resumed. Pass the "
                f"graph itself, with {option('to_input')} and {option('to_output')} around it."
            )
        approve = option("on_interrupt", '"approve"')
        return (
            f"{problem} Say how to resume it: {approve} passes breakpoints and approves tool "
            f"calls, which then really run. Or give {option('on_interrupt')} a function of the "
            "interrupt's value and the row, which returns the value to resume with."
        )


def _approve(value: Any, datum: Any) -> Any:
    """Approve each tool call in a request of `HumanInTheLoopMiddleware`."""
    if not isinstance(value, Mapping) or "action_requests" not in value:
        raise RunError(
            "The graph paused at an interrupt() of its own, and only you know what it expects. "
            f"Give {option('on_interrupt')} a function of the interrupt's value and the row."
        )
    return {"decisions": [{"type": "approve"} for _ in value["action_requests"]]}


def _is_graph(runnable: Any) -> bool:
    """Whether it is a graph, also under `with_retry` or another binding."""
    is_binding = is_a(runnable, "RunnableBindingBase")
    return _is_graph(runnable.bound) if is_binding else is_a(runnable, "Pregel")


def _with_handler(callbacks: Any, handler: Any) -> Any:
    if isinstance(callbacks, list):
        return [*callbacks, handler]
    manager = callbacks.copy()
    manager.add_handler(handler)
    return manager


@cache
def _handler_class() -> Any:
    """LangGraph is optional, and tells only subclasses of its own handler about interrupts."""
    from langgraph.callbacks import GraphCallbackHandler

    class PauseHandler(GraphCallbackHandler):
        """Keeps the latest pause, unless the application's own code has resumed from it."""

        run_inline = ignore_chain = ignore_llm = ignore_chat_model = True
        pause: Any = None

        def on_interrupt(self, event: Any) -> None:
            self.pause = event

        def on_resume(self, event: Any) -> None:
            self.pause = None

    return PauseHandler
