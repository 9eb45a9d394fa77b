"""Sends prompts to the reflection model, or requests to the adapter's `propose`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from textopt_core.engine.calls.call import Call, RunContext
from textopt_core.engine.calls.dispatcher import Dispatcher
from textopt_core.engine.providers.failures import is_filtered
from textopt_core.engine.providers.tracing import untraced
from textopt_core.engine.providers.traffic import RaiseOutages
from textopt_core.engine.task.plan import describe
from textopt_core.protocols.events import ReflectionFinished
from textopt_core.protocols.text_model import as_reply
from textopt_core.protocols.usage import models_of
from textopt_core.utils.calling import as_async
from textopt_core.utils.json_values import Json, digest


class ReflectionCalls:
    """Each repeat of a prompt is a new sample, journaled under the prompt and the repeat number."""

    def __init__(self, reflect: Any, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._context = dispatcher, dispatcher.context
        # A resume with another model, or a higher token limit, must not replay the old replies.
        self._model = describe(models_of(reflect))
        self._samples: Counter[str] = Counter()

    def new(self, model: Callable[[Any], Any], argument: Any, prompt: str, iteration: int) -> Call:
        """A call of `model(argument)`, which is stored and reported under `prompt`."""
        name = digest([self._model, prompt])
        self._samples[name] += 1
        key = f"{name} {self._samples[name]}"
        return _ReflectionCall(self._context, key, model, argument, prompt, iteration)

    async def run(self, calls: Sequence[Call]) -> list[Json]:
        budget = self._context.budget
        before = budget.seconds, self._context.journal.totals.calls["reflection"]
        bodies = await self._dispatcher.run(calls)
        budget.time_reflections(*before)
        return bodies


@dataclass
class _ReflectionCall(Call):
    context: RunContext
    key: str
    model: Callable[[Any], Any]
    argument: Any
    inputs: str
    iteration: int
    kind = "reflection"

    async def perform(self) -> Json:
        with untraced(), RaiseOutages():
            reply = as_reply(await as_async(self.model)(self.argument))
        endings = [call.unfinished for call in self.meter if call.observed]
        is_cut = reply.truncated or any(endings[-1:])
        return {"text": reply.encode(errors="replace").decode(), "truncated": is_cut}

    def failure(self, error: Exception) -> Json:
        is_refused = is_filtered(error) and not self.may_be_too_long
        return {"text": "", "truncated": False} if is_refused else None

    def report(self, body: Json) -> None:
        prompt, spend = self.context.redactor.clean(self.inputs), self.context.budget.spend()
        self.context.reporting.send(ReflectionFinished(prompt, body["text"], self.iteration, spend))
