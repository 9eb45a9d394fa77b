"""What the dispatcher knows of a paid call, and the objects that all calls of a run share."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from textopt_core.engine.money.budget import BudgetTracker
from textopt_core.engine.money.pricing import Meter
from textopt_core.engine.reporting.delivery import Reporting
from textopt_core.engine.storage.charges import Kind
from textopt_core.engine.storage.journal import Journal
from textopt_core.engine.storage.recording import TextStore
from textopt_core.engine.storage.redaction import Redactor
from textopt_core.engine.task.options import Task
from textopt_core.engine.task.plan import Plan
from textopt_core.errors import SearchStopped
from textopt_core.utils.json_values import Json


class Call(ABC):
    """One rollout or reflection. Calls with the same `key` have the same content and result.

    Attributes:
        inputs: What it sends: the texts and the row, or the prompt.
        error: The exception that is stored as the result of its last attempt, if any.
        sequence: The number of its last attempt, counted over all calls in the order of starting.
        waited: The seconds that it has spent in backoff.
        metric_gave_up: The system answered, but the metric ran out of attempts.
        may_use_reserve: It may use the dollars and seconds set aside for the last validation.
        may_be_too_long: If it is refused, the caller tries a shorter one, so that is no outage.
    """

    kind: Kind
    key: str
    meter: Meter
    inputs: object
    error: Exception | None = None
    attempts = 0
    sequence = 0
    waited = 0.0
    metric_gave_up = False
    may_use_reserve = False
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
        """The result to store if the call itself caused `error`. With None, it counts as lost."""

    @abstractmethod
    def report(self, body: Json) -> None:
        """Send the event for a result that has just been stored."""


class Halt:
    """A stop signal. Once it is set, no new call starts and calls in backoff give up."""

    def __init__(self) -> None:
        self.cause: BaseException | None = None
        self._event = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None

    def set(self, cause: BaseException) -> None:
        """Only the first cause is kept. Any thread may call this."""
        self.cause = self.cause or cause
        if self._loop is not None:
            self._loop.call_soon_threadsafe(self._event.set)

    def interrupt(self) -> None:
        self.set(SearchStopped("interrupted"))

    def check(self) -> None:
        if self.cause is not None:
            raise self.cause

    async def sleep(self, seconds: float) -> None:
        """Sleep, but raise the cause as soon as the signal is set."""
        self._loop = asyncio.get_running_loop()
        self.check()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._event.wait(), seconds)
        self.check()


@dataclass
class RunContext:
    """The objects that all calls of one invocation share."""

    plan: Plan[Task]
    journal: Journal
    budget: BudgetTracker
    halt: Halt
    redactor: Redactor
    reporting: Reporting
    texts: TextStore
