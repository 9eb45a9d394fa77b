"""Detects a provider's failures that the application caught and did not recover from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import ensure_config

from textopt_core.integration import Fault, classify


@dataclass(eq=False)
class _Outage:
    """A failure of a model call.

    Attributes:
        catcher: The innermost run around the call that has not failed with it.
        inside: That run, and those that it has started since.
    """

    error: BaseException
    catcher: UUID | None
    inside: set[UUID | None]
    is_over: bool = False


class OutageHandler(BaseCallbackHandler):
    """A context manager that raises any outage from which the code inside did not recover.

    What an application answers in place of its model says nothing about the prompt, so it must not
    be scored. An outage is over only if the step that caught it then got a model's answer, as a
    retry or a fallback to another model does.
    """

    run_inline = True

    def __init__(self) -> None:
        self._outages: list[_Outage] = []
        self._started: list[dict[str, Any]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        for outage in reversed(self._outages):
            if not outage.is_over and isinstance(error, Exception | None):  # not cancelled
                raise outage.error

    def note_start(self, run: dict[str, Any]) -> None:
        self._started.append(run)
        for outage in self._outages:
            if self._parent(run) in outage.inside:
                outage.inside.add(run["run_id"])

    def note_answer(self, run: dict[str, Any]) -> None:
        for outage in self._outages:
            outage.is_over |= run["run_id"] in outage.inside

    def note_failure(self, error: BaseException, run: dict[str, Any]) -> None:
        if classify(error) is not Fault.SYSTEM:
            parent = self._parent(run)
            self._outages.append(_Outage(error, parent, {parent}))

    def note_escape(self, run: dict[str, Any]) -> None:
        """A run failed, so an outage inside it now passes to its parent."""
        for outage in self._outages:
            if outage.catcher == run["run_id"]:
                outage.catcher = self._parent(run)
                outage.inside = {outage.catcher}

    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> None:
        self.note_start(run)

    def on_chain_error(self, error: BaseException, **run: Any) -> None:
        self.note_escape(run)

    def _parent(self, run: dict[str, Any]) -> UUID | None:
        """`with_fallbacks` reports its runs as its siblings. Only the config in context knows."""
        reported: UUID | None = run.get("parent_run_id")
        around: UUID | None = getattr(ensure_config()["callbacks"], "parent_run_id", None)
        siblings = (r["run_id"] for r in self._started if r.get("parent_run_id") == reported)
        return around if around in siblings and around != run["run_id"] else reported
