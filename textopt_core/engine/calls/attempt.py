"""One attempt at a rollout, the same in this process and on an executor's worker."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from textopt_core.engine.providers.failures import Fault, diagnose
from textopt_core.engine.providers.tracing import untraced
from textopt_core.engine.providers.traffic import RaiseOutages, raise_outage
from textopt_core.protocols.adapter import Adapter, Rollout
from textopt_core.protocols.records import Score, Split, Step, as_score
from textopt_core.utils.json_values import Json, JsonConverter
from textopt_core.utils.reasoning import without_reasoning


class TimeLimitExceeded(Exception):
    """A rollout ran past `rollout_timeout`, which fails its row."""


class Attempt(ABC):
    """Runs an adapter on one row. It is also the context that the adapter sees.

    Attributes:
        error: What the system or the metric raised, if that left the row without a score.
    """

    iteration: int
    phase: str
    split: Split
    candidate_id: int
    error: Exception | None = None
    _limit: asyncio.Timeout | None = None

    @abstractmethod
    def record_error(self, error: Exception) -> str:
        """Record an error that the system or the metric caused, and return its redacted text."""

    @abstractmethod
    async def retry_metric(self, error: Exception) -> None:
        """Wait until the metric may be tried again, or raise if it may not."""

    @property
    def metadata(self) -> dict[str, str | int]:
        names = ("iteration", "phase", "split", "candidate_id")
        return {f"textopt_{name}": getattr(self, name) for name in names}

    async def grade(self, metric: Callable[..., Awaitable[Any]], *args: Any) -> Score:
        raise_outage()  # do not grade a fallback answer that the system gave during an outage
        while True:
            try:
                with RaiseOutages():
                    return as_score(await metric(*args))
            except Exception as error:
                fault = diagnose(error).fault
                if fault is Fault.SYSTEM:
                    self.error = error
                    return Score(None, f"The metric raised {self.record_error(error)}")
                if fault is Fault.FATAL:
                    raise
                with self._time_limit_paused():
                    await self.retry_metric(error)

    async def roll_out(
        self, adapter: Adapter, texts: Mapping[str, str], datum: Any, timeout: float | None
    ) -> Json:
        """The rollout's result as plain data. It raises if it takes over `timeout` seconds."""
        with untraced(), RaiseOutages():
            if timeout is None:
                return _body(await adapter.rollout(texts, datum, self), texts)
            try:
                async with asyncio.timeout(timeout) as self._limit:
                    rollout = await adapter.rollout(texts, datum, self)
                if not self._is_late():
                    return _body(rollout, texts)
            except TimeoutError:
                if not self._is_late():
                    raise
            raise TimeLimitExceeded(f"The rollout ran past its time limit of {timeout:g} seconds.")

    def failure(self, error: Exception) -> Json:
        self.error = error
        return {"status": "failed", "feedback": f"The system raised {self.record_error(error)}"}

    def _is_late(self) -> bool:
        """This reads the clock, since async code may block the loop or ignore a cancellation."""
        if not self._limit or (deadline := self._limit.when()) is None:
            return False
        return self._limit.expired() or asyncio.get_running_loop().time() > deadline

    @contextmanager
    def _time_limit_paused(self) -> Iterator[None]:
        """A wait for the metric's provider does not count towards the row's time limit."""
        if not self._limit or (deadline := self._limit.when()) is None or self._limit.expired():
            yield
            return
        now = asyncio.get_running_loop().time
        left = deadline - now()
        self._limit.reschedule(None)
        yield
        self._limit.reschedule(now() + left)


def _body(rollout: Rollout, texts: Mapping[str, str]) -> Json:
    to_json, score = JsonConverter(), as_score(rollout.score)
    steps = [Step(name) for name in texts] if rollout.steps is None else rollout.steps
    body = {
        "status": "unscored" if score.value is None else "scored",
        "score": score.value,
        "output": to_json(without_reasoning(rollout.output)),
        "steps": [_step(step, to_json) for step in steps],
    }
    if score.feedback:
        body["feedback"] = to_json(str(score.feedback))
    if score.objectives:
        body["objectives"] = score.objectives
    if to_json.cut:
        body["cut"] = True
    return body


def _step(step: Step, to_json: JsonConverter) -> Json:
    if step.input is None and step.output is None and not step.calls:
        return [step.component]
    return [step.component, to_json(step.input), to_json(step.output), *to_json(step.calls)]
