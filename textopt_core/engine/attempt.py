"""One attempt at a rollout, the same in this process and on an executor's worker."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from textopt_core.adapters.untraced import untraced
from textopt_core.engine.failures import Fault, classify
from textopt_core.measurement.reasoning import without_reasoning
from textopt_core.protocols.adapter import Adapter, Rollout
from textopt_core.protocols.plain import Json, Plain
from textopt_core.protocols.records import Split, Step
from textopt_core.protocols.score import Score, as_score


class Attempt(ABC):
    """Runs an adapter on one row. It is also the context that the adapter sees."""

    iteration: int
    phase: str
    split: Split
    candidate_id: int

    @abstractmethod
    def blame(self, error: Exception) -> str:
        """Note an error of the system's or the metric's own, and give its redacted text."""

    @abstractmethod
    async def retry_metric(self, error: Exception) -> None:
        """Wait until the metric may be tried again, or raise if it may not."""

    @property
    def metadata(self) -> dict[str, str | int]:
        names = ("iteration", "phase", "split", "candidate_id")
        return {f"textopt_{name}": getattr(self, name) for name in names}

    async def grade(self, metric: Callable[..., Awaitable[Any]], *args: Any) -> Score:
        while True:
            try:
                return as_score(await metric(*args))
            except Exception as error:
                fault = classify(error)
                if fault is Fault.SYSTEM:
                    return Score(None, f"The metric raised {self.blame(error)}")
                if fault is Fault.FATAL:
                    raise
                await self.retry_metric(error)

    async def roll_out(
        self, adapter: Adapter, texts: Mapping[str, str], datum: Any, timeout: float | None
    ) -> Json:
        with untraced():
            if timeout is None:
                return _body(await adapter.rollout(texts, datum, self), texts)
            async with asyncio.timeout(timeout):
                return _body(await adapter.rollout(texts, datum, self), texts)

    def failure(self, error: Exception) -> Json:
        return {"status": "failed", "feedback": f"The system raised {self.blame(error)}"}


def _body(rollout: Rollout, texts: Mapping[str, str]) -> Json:
    plain, score = Plain(), as_score(rollout.score)
    steps = [Step(name) for name in texts] if rollout.steps is None else rollout.steps
    body = {
        "status": "unscored" if score.value is None else "scored",
        "score": score.value,
        "output": plain(without_reasoning(rollout.output)),
        "steps": [_step(step, plain) for step in steps],
    }
    if score.feedback:
        body["feedback"] = plain(str(score.feedback))
    if score.objectives:
        body["objectives"] = score.objectives
    if plain.cut:
        body["cut"] = True
    return body


def _step(step: Step, plain: Plain) -> Json:
    if step.input is None and step.output is None and not step.calls:
        return [step.component]
    return [step.component, plain(step.input), plain(step.output), *plain(step.calls)]
