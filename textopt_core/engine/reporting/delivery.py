"""Delivers events, each reporter on its own thread, so that none can slow or fail a run."""

from __future__ import annotations

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Iterable
from typing import Protocol

from textopt_core.engine.reporting.log import log_event
from textopt_core.engine.storage.recording import Recorder
from textopt_core.engine.storage.redaction import Redactor
from textopt_core.protocols.events import Event, Reporter
from textopt_core.protocols.result import RunWarning
from textopt_core.utils.calling import name_of


class Delivery(Reporter, Protocol):
    """What a reporter's `for_run(redactor)` returns. It takes one run's events in its place."""

    def expect(self, event: Event) -> None:
        """Called as an event is queued. The search waits for this, so it must be quick."""

    def stop(self) -> str | None:
        """Send no more, and say what was not delivered, if anything."""


class Reporting:
    """Passes each event to the log, to the recorder if there is one, and to the reporters."""

    def __init__(
        self,
        reporters: Iterable[Reporter | Callable[[Event], None]],
        redactor: Redactor,
        recorder: Recorder | None = None,
    ) -> None:
        self._recorder = recorder
        self._threads = [_ReporterThread(reporter, redactor) for reporter in reporters]
        self._held: list[Event] | None = None
        self.has_listeners = bool(self._threads or recorder)

    def hold(self) -> None:
        """Buffer the events until `release`."""
        self._held = []

    def release(self, first: Event) -> None:
        """Send `first`, and then the buffered events."""
        held, self._held = self._held or [], None
        for event in (first, *held):
            self.send(event)

    def send(self, event: Event) -> None:
        if self._held is not None:
            self._held.append(event)
            return
        log_event(event)
        if self._recorder:
            self._recorder.on_event(event)
        for thread in self._threads:
            thread.send(event)

    async def close(self, timeout: float) -> list[RunWarning]:
        """Wait a bounded time for the reporters, and say what they could not deliver."""
        deadline = time.monotonic() + timeout
        for thread in self._threads:
            thread.send(None)
        try:
            while any(c.is_alive() for c in self._threads) and time.monotonic() < deadline:
                await asyncio.sleep(0.002)
        finally:
            warnings = [thread.stop() for thread in self._threads]
        return [warning for warning in warnings if warning]


class _ReporterThread(threading.Thread):
    def __init__(self, reporter: Reporter | Callable[[Event], None], redactor: Redactor) -> None:
        super().__init__(name=f"textopt-{name_of(reporter)}", daemon=True)
        self._reporter, self._redactor = reporter, redactor
        for_run = getattr(reporter, "for_run", None)
        self._delivery: Delivery | None = for_run(redactor) if for_run else None
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._sent = self._delivered = 0
        self._error: str | None = None
        self._has_given_up = False
        self.start()

    def send(self, event: Event | None) -> None:
        self._sent += event is not None
        if self._delivery and event:
            self._delivery.expect(event)
        self._events.put(event)

    def run(self) -> None:
        on_event = getattr(self._delivery or self._reporter, "on_event", self._reporter)
        while (event := self._events.get()) is not None and not self._has_given_up:
            try:
                if asyncio.iscoroutine(returned := on_event(event)):  # type: ignore[operator]
                    asyncio.run(returned)
                self._delivered += 1
            except Exception as error:
                self._error = self._redactor.error(error)

    def stop(self) -> RunWarning | None:
        self._has_given_up = True
        if self._delivery and (loss := self._delivery.stop()):
            return RunWarning("reporter_failed", loss)
        if self._delivered == self._sent:
            return None
        cause = "it did not finish in time" if self.is_alive() else self._error
        return RunWarning(
            "reporter_failed",
            f"{name_of(self._reporter)} missed {self._sent - self._delivered} of {self._sent} "
            f"events: {cause}",
        )
