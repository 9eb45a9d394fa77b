"""The options of a run, and the checks that need nothing but the options."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from textopt_core.errors import SetupError
from textopt_core.measurement.goal import Goal, GoalScale, constraints_of
from textopt_core.measurement.objectives import ObjectiveFunction
from textopt_core.protocols.adapter import Adapter, Component
from textopt_core.protocols.demos import parse_demos
from textopt_core.protocols.events import Budget, Event, Reporter
from textopt_core.protocols.executor import Executor
from textopt_core.protocols.records import Row
from textopt_core.protocols.rows import RowKey
from textopt_core.protocols.text_model import PromptBuilder, as_text_model
from textopt_core.protocols.usage import Model, Price, models_of
from textopt_core.utils.calling import name_of
from textopt_core.utils.options import (
    FiniteNonNegative,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    check_fields,
    check_names,
    option,
)

# Rows are checked one by one when they are read, and the others need advice of their own.
_CHECKED_ELSEWHERE = (
    *("training_set", "validation_set", "test_set"),
    *("adapter", "score_range", "reporters", "task_version"),
)


class ModelCaller(NamedTuple):
    """Code that may call models. `models` is None unless it declares them."""

    description: str
    code: object
    models: tuple[Model, ...] | None


@dataclass(kw_only=True)
class Task:
    """The options that a search and an evaluation share. `optimize` documents them."""

    seed_candidate: Mapping[str, str]
    adapter: Adapter
    max_metric_calls: NonNegativeInt | None = None
    max_cost_usd: PositiveFloat | None = None
    max_seconds: PositiveFloat | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)
    concurrency: PositiveInt = 16
    requests_per_minute: PositiveFloat | None = None
    tokens_per_minute: PositiveFloat | None = None
    rollout_timeout: PositiveFloat | None = None
    executor: Executor | None = None
    demo_components: Collection[str] | None = None
    score_range: tuple[float, float] | None = None
    objective: str | ObjectiveFunction | None = None
    group_by: RowKey | None = None
    instance_id: RowKey | None = None
    seed: int = 0
    task_version: str | None = None
    same_system: bool = False
    run_dir: str | os.PathLike[str] | bool | None = True
    progress: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.adapter, Adapter):
            raise SetupError(
                "adapter must be a textopt.Adapter, such as FunctionAdapter(run=..., score=...), "
                f"not {type(self.adapter).__name__}."
            )
        if not isinstance(self.seed_candidate, Mapping) or not self.seed_candidate:
            raise SetupError('seed_candidate must map names to texts, like {"system": "..."}.')
        for name, value in vars(self).items():
            if isinstance(value, type) and name in ("executor", "optimizer"):
                raise SetupError(f"{name} must be an instance: {value.__name__}(...).")
        check_fields(self, skip=_CHECKED_ELSEWHERE)
        self.seed_candidate = dict(self.seed_candidate)
        if self.score_range is not None and not _is_range(self.score_range):
            raise SetupError(f"score_range must be (lowest, highest), not {self.score_range!r}.")

    @property
    def budget(self) -> Budget:
        return Budget(self.max_metric_calls, self.max_cost_usd, self.max_seconds)

    @property
    def goal(self) -> Goal:
        return Goal(self.objective)

    def scale(self, rows: list[Row]) -> GoalScale:
        """A new scale for the goal, with the classes of these rows."""
        declared = self.score_range or self.adapter.score_range
        return GoalScale(declared, self.goal, self.adapter.reader, rows)

    @property
    def has_time_limit(self) -> bool:
        """Whether a call may be abandoned while it is still running."""
        return bool(self.rollout_timeout or self.max_seconds)

    def model_callers(self) -> list[ModelCaller]:
        """The system first, and then whatever writes new texts."""
        return [ModelCaller("the system", self.adapter, self.adapter.models)]

    def components(self) -> dict[str, Component]:
        """The adapter's description of each text, with the user's choices applied."""
        components = self.adapter.components(self.seed_candidate)
        self._check_components("demo_components", self.demo_components or ())
        for name, each in components.items():
            is_chosen = each.demos if self.demo_components is None else name in self.demo_components
            is_frozen = each.frozen or (each.demos and not is_chosen)
            components[name] = replace(each, demos=each.demos or is_chosen, frozen=is_frozen)
            if components[name].demos:
                try:
                    parse_demos(self.seed_candidate[name])
                except SetupError as error:
                    raise SetupError(f"Demo component {name!r}: {error}") from None
        return components

    def _check_components(self, name: str, components: Collection[str]) -> None:
        if isinstance(components, str):
            raise SetupError(f"{option(name)} takes a list of names: [{components!r}].")
        try:
            check_names(components, self.seed_candidate, "component")
        except SetupError as error:
            raise SetupError(f"{option(name)}: {error}") from None


@dataclass(kw_only=True)
class SearchTask(Task):
    """The further options of a search, apart from the optimizer."""

    training_set: Iterable[Any]
    validation_set: Iterable[Any] | Literal["reuse_training"] | None = None
    test_set: Iterable[Any] | None = None
    reflect: Any = None
    gold_output: Callable[[Any], Any] | None = None
    frozen: Collection[str] = ()
    max_length: PositiveInt | Mapping[str, PositiveInt] | None = None
    at_least: Mapping[str, float] | None = None
    at_most: Mapping[str, float] | None = None
    minimize: Literal["length", "cost"] | None = None
    tolerance: FiniteNonNegative | None = None
    guidance: str | None = None
    prompt_builder: PromptBuilder | None = None
    allow_personal_data: bool = False
    reporters: Sequence[Reporter | Callable[[Event], None]] = ()
    reporter_timeout: NonNegativeFloat = 30.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if all(cap in (None, math.inf) for cap in vars(self.budget).values()):
            calls, dollars, seconds = map(option, vars(self.budget))
            raise SetupError(f"Give a budget: {calls}, {dollars} or {seconds}.")
        if self.tolerance is not None and not self.minimize:
            raise SetupError(f"{option('tolerance')} applies only with {option('minimize')}.")
        if self.reflect is not None:
            self.reflect = as_text_model(self.reflect)
        if not isinstance(self.reporters, Iterable):
            raise SetupError("reporters takes a list: reporters=[...].")
        self.reporters = list(self.reporters)
        for reporter in self.reporters:
            if isinstance(reporter, type):
                raise SetupError(f"Pass an instance of the reporter: {reporter.__name__}(...).")
            if not callable(getattr(reporter, "on_event", reporter)):
                raise SetupError(f"A reporter needs a method on_event(event): {reporter!r}.")

    @property
    def goal(self) -> Goal:
        constraints = constraints_of(self.at_least or {}, self.at_most or {})
        return Goal(self.objective, constraints, self.minimize, self.tolerance or 0.0)

    @property
    def proposer(self) -> Any:
        """The adapter's `propose` or else the reflection model. None if there is neither."""
        return self.reflect if self.adapter.propose is None else self.adapter.propose

    @property
    def can_reflect(self) -> bool:
        return self.proposer is not None

    def gold(self, datum: Any) -> Any:
        """The row's ideal output, or None."""
        return (self.gold_output or self.adapter.reader.expected)(datum)

    def length_cap(self, component: str) -> int | None:
        cap = self.max_length
        return cap.get(component) if isinstance(cap, Mapping) else cap

    def model_callers(self) -> list[ModelCaller]:
        proposers = {
            f"the reflection model {name_of(self.reflect)!r}": self.reflect,
            "the adapter's propose": self.adapter.propose,
        }
        given = [ModelCaller(k, v, models_of(v)) for k, v in proposers.items() if v is not None]
        return super().model_callers() + given

    def components(self) -> dict[str, Component]:
        components = super().components()
        self._check_components("frozen", self.frozen)
        if isinstance(self.max_length, Mapping):
            self._check_components("max_length", self.max_length)
        return components | {name: replace(components[name], frozen=True) for name in self.frozen}


def _is_range(bounds: Any) -> bool:
    try:
        low, high = bounds
        return bool(-math.inf < low < high < math.inf)
    except (TypeError, ValueError):
        return False
