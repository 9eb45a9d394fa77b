"""The options of a run, and the checks that need nothing but the options."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from types import NoneType
from typing import TYPE_CHECKING, Any, Literal

from textopt_core.errors import SetupError
from textopt_core.protocols.adapter import Adapter, Component
from textopt_core.protocols.demos import parse_demos
from textopt_core.protocols.events import Budget, Event, Reporter
from textopt_core.protocols.executor import Executor
from textopt_core.protocols.text_model import PromptBuilder, as_text_model
from textopt_core.protocols.usage import Price
from textopt_core.utils.options import require_at_least

if TYPE_CHECKING:
    from textopt_core.engine.search.optimizer import Optimizer


_ROW_KEY = (str, Callable, NoneType), "a field's name or a function of a row"
_KINDS: dict[str, tuple[Any, str]] = {
    "prices": (Mapping, "a dict from a model's name to a textopt.Price"),
    "concurrency": (int, "a whole number"),
    "demo_components": ((Collection, NoneType), "a list of names"),
    "gold_output": ((Callable, NoneType), "a function of a row"),
    "frozen": (Collection, "a list of names"),
    "guidance": ((str, NoneType), "text"),
    "prompt_builder": ((Callable, NoneType), "a function of a ReflectionRequest"),
    "allow_personal_data": (bool, "True or False"),
    "group_by": _ROW_KEY,
    "instance_id": _ROW_KEY,
    "seed": (int, "a whole number"),
    "same_system": (bool, "True or False"),
    "run_dir": ((str, os.PathLike, bool, NoneType), "a path or None"),
    "reporter_timeout": ((int, float), "a number"),
}


@dataclass(kw_only=True)
class Task:
    """Every option of `optimize`, which documents them."""

    seed_candidate: Mapping[str, str]
    adapter: Adapter
    training_set: Iterable[Any]
    validation_set: Iterable[Any] | Literal["reuse_training"] | None = None
    test_set: Iterable[Any] | None = None
    reflect: Any = None
    optimizer: Optimizer | None = None

    max_metric_calls: int | None = None
    max_cost_usd: float | None = None
    max_seconds: float | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)

    concurrency: int = 16
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    rollout_timeout: float | None = None
    executor: Executor | None = None

    demo_components: Collection[str] | None = None
    gold_output: Callable[[Any], Any] | None = None
    frozen: Collection[str] = ()
    max_length: int | Mapping[str, int] | None = None
    guidance: str | None = None
    prompt_builder: PromptBuilder | None = None
    allow_personal_data: bool = False

    score_range: tuple[float, float] | None = None
    group_by: str | Callable[[Any], Hashable] | None = None
    instance_id: str | Callable[[Any], Hashable] | None = None

    seed: int = 0
    task_version: str | None = None
    same_system: bool = False
    run_dir: str | os.PathLike[str] | Literal[True] | None = True
    reporters: Sequence[Reporter | Callable[[Event], None]] = ()
    reporter_timeout: float = 30.0
    progress: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.adapter, Adapter):
            raise SetupError(
                "adapter must be a textopt.Adapter, such as FunctionAdapter(run=..., score=...), "
                f"not {type(self.adapter).__name__}."
            )
        if isinstance(self.executor, type) or not isinstance(self.executor, Executor | None):
            raise SetupError(
                f"executor must be an instance, like RayExecutor(), not {self.executor!r}."
            )
        for name, (kinds, wanted) in _KINDS.items():
            if not isinstance(value := getattr(self, name), kinds):
                raise SetupError(f"{name} must be {wanted}, not {value!r}.")
        self._check_seed()
        self._check_numbers()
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
    def budget(self) -> Budget:
        return Budget(self.max_metric_calls, self.max_cost_usd, self.max_seconds)

    @property
    def writer(self) -> Any:
        """What writes new texts, if anything does."""
        return self.reflect if self.adapter.propose is None else self.adapter.propose

    @property
    def can_reflect(self) -> bool:
        return self.writer is not None

    def gold(self, datum: Any) -> Any:
        """The row's ideal output, or None."""
        return (self.gold_output or self.adapter.reader.expected)(datum)

    def length_cap(self, component: str) -> int | None:
        cap = self.max_length
        return cap.get(component) if isinstance(cap, Mapping) else cap

    def components(self) -> dict[str, Component]:
        """The adapter's view of each text, with the user's choices applied."""
        components = self.adapter.components(self.seed_candidate)
        capped = self.max_length if isinstance(self.max_length, Mapping) else ()
        self._check_names(frozen=self.frozen, demo_components=self.demo_components or ())
        self._check_names(max_length=capped)
        for name, component in components.items():
            chosen = (
                component.demos if self.demo_components is None else name in self.demo_components
            )
            frozen = component.frozen or name in self.frozen or (component.demos and not chosen)
            components[name] = replace(component, demos=component.demos or chosen, frozen=frozen)
            if components[name].demos:
                try:
                    parse_demos(self.seed_candidate[name])
                except SetupError as error:
                    raise SetupError(f"Demo component {name!r}: {error}") from None
        return components

    def _check_names(self, **options: Collection[str]) -> None:
        for option, names in options.items():
            if isinstance(names, str):
                raise SetupError(f"{option} takes a list of names: [{names!r}].")
            for name in names:
                if name not in self.seed_candidate:
                    known = ", ".join(map(repr, self.seed_candidate))
                    raise SetupError(f"{option} names {name!r}, but the components are {known}.")

    def _check_seed(self) -> None:
        texts = self.seed_candidate
        if not isinstance(texts, Mapping) or not texts:
            raise SetupError('seed_candidate must map names to texts, like {"system": "..."}.')
        for name, text in texts.items():
            if not isinstance(name, str) or not isinstance(text, str):
                raise SetupError(
                    f"seed_candidate[{name!r}] must be text, under a name that is text."
                )
        self.seed_candidate = dict(texts)

    def _check_numbers(self) -> None:
        if all(cap in (None, float("inf")) for cap in vars(self.budget).values()):
            raise SetupError("Give a budget: max_metric_calls, max_cost_usd or max_seconds.")
        require_at_least(0, max_metric_calls=self.max_metric_calls)
        require_at_least(1, concurrency=self.concurrency)
        require_at_least(0.0, reporter_timeout=self.reporter_timeout)
        require_at_least(
            1e-9,
            max_cost_usd=self.max_cost_usd,
            max_seconds=self.max_seconds,
            requests_per_minute=self.requests_per_minute,
            tokens_per_minute=self.tokens_per_minute,
            rollout_timeout=self.rollout_timeout,
        )
        for name in self.seed_candidate:
            require_at_least(1, max_length=self.length_cap(name))
        if (bounds := self.score_range) is not None and not _is_range(bounds):
            raise SetupError(f"score_range must be (lowest, highest), not {bounds!r}.")
        for model, price in self.prices.items():
            if not isinstance(price, Price):
                raise SetupError(f"prices[{model!r}] must be a textopt.Price(input=, output=).")


def _is_range(bounds: Any) -> bool:
    is_pair = isinstance(bounds, Collection) and len(bounds) == 2
    if not (is_pair and all(isinstance(each, Real) for each in bounds)):
        return False
    low, high = bounds
    return bool(float("-inf") < low < high < float("inf"))
