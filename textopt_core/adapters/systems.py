"""An adapter that runs each candidate of an evaluation on a system of its own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from textopt_core.errors import SetupError
from textopt_core.protocols.adapter import Adapter, Component, Rollout, RolloutContext
from textopt_core.utils.json_values import Json

_SYSTEM = "textopt system"


class Systems(Adapter):
    """Several adapters under one budget and one journal.

    Attributes:
        candidates: The given texts by name, each with one more component that names its system.
            So the same texts on two systems are two candidates.
    """

    def __init__(
        self, adapters: Mapping[str, Adapter], texts: Mapping[str, Mapping[str, str]]
    ) -> None:
        if not adapters or adapters.keys() != texts.keys():
            raise SetupError(
                f"The adapters are named {list(adapters)}, and the candidates {list(texts)}. Give "
                "each candidate one adapter."
            )
        for name, each in adapters.items():
            if not isinstance(each, Adapter) or not isinstance(texts[name], Mapping):
                raise SetupError(f"{name!r} needs a textopt.Adapter, and texts by name.")
        first, *others = adapters.values()
        if any(each.metric_name != first.metric_name for each in others):
            raise SetupError("The systems have different metrics, so their scores do not compare.")
        self._adapters = dict(adapters)
        self._components = {name: list(each) for name, each in texts.items()}
        self.reader, self.score_range = first.reader, first.score_range
        self.metric_name = first.metric_name
        if all(each.models is not None for each in adapters.values()):
            self.models = tuple(model for each in adapters.values() for model in each.models or ())
        blank = {component: "" for each in texts.values() for component in each}
        self.candidates = {name: {**blank, **each, _SYSTEM: name} for name, each in texts.items()}

    async def rollout(
        self, candidate: Mapping[str, str], datum: Any, context: RolloutContext
    ) -> Rollout:
        name = candidate[_SYSTEM]
        return await self._adapters[name].rollout(self._own(name, candidate), datum, context)

    def components(self, seed: Mapping[str, str]) -> dict[str, Component]:
        described = dict.fromkeys(seed, Component())
        for name, adapter in self._adapters.items():
            described |= adapter.components(self._own(name, self.candidates[name]))
        return described

    def fixed_parts(self, seed: Mapping[str, str]) -> Mapping[str, Json]:
        return {
            f"{name}: {part}": value
            for name, adapter in self._adapters.items()
            for part, value in adapter.fixed_parts(self._own(name, self.candidates[name])).items()
        }

    def secrets(self) -> Iterable[str]:
        return [secret for adapter in self._adapters.values() for secret in adapter.secrets()]

    def check_row(self, datum: Any) -> None:
        for adapter in self._adapters.values():
            adapter.check_row(datum)

    def can_grade(self, datum: Any) -> bool:
        return all(adapter.can_grade(datum) for adapter in self._adapters.values())

    async def aclose(self) -> None:
        for adapter in self._adapters.values():
            await adapter.aclose()

    def _own(self, name: str, candidate: Mapping[str, str]) -> dict[str, str]:
        return {component: candidate[component] for component in self._components[name]}
