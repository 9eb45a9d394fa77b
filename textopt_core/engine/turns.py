"""Lets a search wait for several things at once, and still take the same steps in every run."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

# Enough passes of the event loop for several nested `gather` calls to wake each other.
_PASSES_TO_SETTLE = 16


class Turns:
    """Waits end in the order in which they began, each once the search is blocked again.

    So it does not matter whether a result was stored, quick or slow.
    """

    def __init__(self) -> None:
        self._owner = asyncio.current_task()
        self._waits: dict[asyncio.Event, asyncio.Task[Any] | None] = {}

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        """Leaving this block waits until all earlier ones have been left."""
        task, is_first = asyncio.current_task(), asyncio.Event()
        self._waits[is_first] = task
        try:
            yield
            if next(iter(self._waits)) is not is_first:
                await is_first.wait()
            await asyncio.sleep(0)
            is_alone = task is self._owner and len(self._waits) == 1
            for _ in range(0 if is_alone else _PASSES_TO_SETTLE):
                await asyncio.sleep(0)
        finally:
            del self._waits[is_first]
            if self._waits:
                next(iter(self._waits)).set()

    def cancel_others(self) -> None:
        """Cancel the tasks that still wait, as those of a `gather` do after one has raised."""
        for task in self._waits.values():
            if task is not None and task is not asyncio.current_task():
                task.cancel()
