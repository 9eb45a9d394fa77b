"""The interface for running rollouts in other processes. An executor only transports messages."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Protocol, TypeAlias, runtime_checkable

from textopt_core.protocols.adapter import Adapter

Send: TypeAlias = Callable[[Any], Awaitable[Any]]
"""Gives one worker's `Host.answer` to a message. Raises `TransientError` if the worker is lost."""


class Host(Protocol):
    """The engine's code that runs in each worker. It can be pickled until it is started."""

    async def start(self, factory: Callable[[], Any]) -> str | None:
        """Build the adapter. Returns an error message if that fails."""

    async def answer(self, message: Any) -> Any:
        """Called for each message, concurrently and on one loop."""

    async def aclose(self) -> None:
        """Release what the adapter opened."""


class Workers(Protocol):
    """The workers of one run. A `SetupError` from them ends the run."""

    def lease(self, check: Callable[[], None]) -> AbstractAsyncContextManager[Send]:
        """Reserve a worker for one rollout. While waiting, call `check`, which raises to cancel."""


@runtime_checkable
class Executor(Protocol):
    """What `executor=` takes: runs rollouts in other processes, as `RayExecutor` does.

    The search, the budgets, the retries and the journal stay in this one.
    """

    def open(
        self, host: Host, adapter: Adapter, concurrency: int
    ) -> AbstractContextManager[Workers]:
        """Workers for at most `concurrency` leases at once. `adapter` is the run's own."""
