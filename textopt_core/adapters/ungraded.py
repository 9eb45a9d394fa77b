"""An adapter that collects a system's outputs without scoring them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, cast

from textopt_core.protocols.adapter import Adapter, Component, Rollout, RolloutContext
from textopt_core.protocols.records import Score
from textopt_core.utils.json_values import Json


class Ungraded(Adapter):
    """Runs an adapter's system without its metric, which may need the answers that are missing."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter, self.reader, self.models = adapter, adapter.reader, adapter.models
        self.propose = adapter.propose

    async def rollout(
        self, candidate: Mapping[str, str], datum: Any, context: RolloutContext
    ) -> Rollout:
        return await self._adapter.rollout(
            candidate, datum, cast("RolloutContext", _UngradedContext(context))
        )

    def components(self, seed: Mapping[str, str]) -> dict[str, Component]:
        return self._adapter.components(seed)

    def fixed_parts(self, seed: Mapping[str, str]) -> Mapping[str, Json]:
        return self._adapter.fixed_parts(seed)

    def secrets(self) -> Iterable[str]:
        return self._adapter.secrets()

    async def aclose(self) -> None:
        await self._adapter.aclose()


class _UngradedContext:
    def __init__(self, context: RolloutContext) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    async def grade(self, metric: Any, *args: Any) -> Score:
        return Score(0.0)
