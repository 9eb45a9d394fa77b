"""Stand-ins for a task's system and reflection model, which count tokens and call nothing."""

from __future__ import annotations

import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from textopt_core.engine.plan import Plan
from textopt_core.engine.pricing import CHARACTERS_A_TOKEN
from textopt_core.engine.prompting import fenced
from textopt_core.protocols.adapter import Adapter, Component, Rollout, RolloutContext
from textopt_core.protocols.plain import Plain, as_text
from textopt_core.protocols.score import Score
from textopt_core.protocols.usage import Model, models_of, record_usage

Tokens: TypeAlias = tuple[int, int]

# Later candidates score a little higher, so that a search does not give up and seem cheap.
_DRIFT = 0.004
_FREE_ANSWER = "word " * 160
_FEEDBACK = "word " * 30
_ADDITION = "word " * 120


class RehearsedSystem(Adapter):
    """Has the real adapter's components and models. It answers at random, with no call."""

    def __init__(self, plan: Plan, tokens: Tokens | None) -> None:
        adapter = plan.task.adapter
        self.reader, self.models = adapter.reader, adapter.models
        self.score_range = plan.task.score_range or adapter.score_range or (0, 1)
        self._range, self._components, self._tokens = self.score_range, plan.components, tokens

    def components(self, seed: Mapping[str, str]) -> dict[str, Component]:
        return {
            name: replace(each, variables=(), check=None, repair=str)
            for name, each in self._components.items()
        }

    async def rollout(
        self, candidate: Mapping[str, str], datum: Any, context: RolloutContext
    ) -> Rollout:
        plain = Plain()
        given, expected = as_text(plain(self.reader.input(datum))), self.reader.expected(datum)
        output = _FREE_ANSWER if expected is None else as_text(plain(expected))
        _charge(self.models, self._tokens, "".join([*candidate.values(), given]), output)
        luck = random.Random(f"{context.candidate_id} {given}").random()
        low, high = self._range
        score = low + (high - low) * (luck + _DRIFT * context.candidate_id)
        return Rollout(output, Score(score, _FEEDBACK))


class RehearsedReflection:
    """Answers every prompt with a new text, a paragraph longer than the longest instruction."""

    def __init__(self, plan: Plan, tokens: Tokens | None) -> None:
        task = plan.task
        writer = task.adapter.propose or task.reflect
        self.models = () if writer is None else models_of(writer)
        texts = (task.seed_candidate[name] for name in plan.outline.instructions)
        self._longest, self._tokens, self._calls = max(texts, key=len, default=""), tokens, 0

    async def __call__(self, prompt: str) -> str:
        self._calls += 1
        reply = fenced(f"{self._longest}\n{self._calls} {_ADDITION}")
        _charge(self.models, self._tokens, prompt, reply)
        return reply


def _charge(
    models: tuple[Model, ...] | None, tokens: Tokens | None, read: str, written: str
) -> None:
    counts = tokens or (
        1 + len(read) // CHARACTERS_A_TOKEN,
        1 + len(written) // CHARACTERS_A_TOKEN,
    )
    for name, provider in dict.fromkeys((model.name, model.provider) for model in models or ()):
        record_usage(name, *counts, provider=provider)
