"""A rollout or a reflection as the dispatcher sees it, and the signal that stops new calls."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property

from textopt_core.engine.money.pricing import Meter
from textopt_core.engine.storage.charges import Kind
from textopt_core.errors import SearchStopped
from textopt_core.utils.json_values import Json


class Call(ABC):
    """One thing to pay for, named by its content.

    Attributes:
        inputs: What it sends: the texts and the row, or the prompt.
        error: What left its last attempt without a score, if that is stored as its result.
        ticket: The place of its last attempt in the order of starting.
        waited: The seconds that it has spent between attempts.
        lost_its_metric: The system answered, but the metric ran out of attempts.
        validates: It may use the dollars and seconds that are set aside for the last validation.
        may_be_too_long: If it is refused, the caller tries a shorter one, so that is no outage.
    """

    kind: Kind
    key: str
    meter: Meter
    inputs: object
    error: Exception | None = None
    attempts = 0
    ticket = 0
    waited = 0.0
    lost_its_metric = False
    validates = False
    may_be_too_long = False

    @cached_property
    def size(self) -> int:
        """About how many characters it sends."""
        return len(repr(self.inputs))

    @abstractmethod
    async def perform(self) -> Json:
        """Make one attempt, and return its result as plain data."""

    @abstractmethod
    def failure(self, error: Exception) -> Json:
        """The result of a call that raised through its own fault. None loses the call."""

    @abstractmethod
    def committed(self, body: Json) -> None:
        """Hear that the call was paid for and stored."""


class Halt:
    """Once set, no new call starts and those that wait to be retried give up."""

    def __init__(self) -> None:
        self.cause: BaseException | None = None
        self._event = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None

    def set(self, cause: BaseException) -> None:
        """Keep the first cause. Safe from any thread."""
        self.cause = self.cause or cause
        if self._loop is not None:
            self._loop.call_soon_threadsafe(self._event.set)

    def interrupt(self) -> None:
        self.set(SearchStopped("interrupted"))

    def check(self) -> None:
        if self.cause is not None:
            raise self.cause

    async def sleep(self, seconds: float) -> None:
        self._loop = asyncio.get_running_loop()
        self.check()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._event.wait(), seconds)
        self.check()
