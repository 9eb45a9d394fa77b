"""Models, their prices, and the record of what each call used."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from textopt_core.utils.options import NonNegativeFloat, check_fields

F = TypeVar("F", bound=Callable[..., Any])

SECRET_SETTING = re.compile(
    r"((key|secret)(_id)?|token|password|credentials|authorization)$", re.IGNORECASE
)
ENDPOINT_SETTING = re.compile(r"(api_base|base_url|api_url|endpoint|endpoint_url)$")


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens. `Price(0, 0)` declares a model free."""

    input: NonNegativeFloat
    output: NonNegativeFloat

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass(frozen=True)
class Model:
    """A model that an adapter, a metric or a text model calls.

    Attributes:
        name: The name under which its usage is recorded and its price is looked up.
        provider: Who serves it, where the name alone does not say.
        settings: What changes its answers. Part of the run's fingerprint.
        reports_cost: Its calls are recorded with `cost_usd`, so it needs no price.
        secrets: Credentials to keep out of everything that the run stores or shows.
        endpoint: Where it is served. A run folder refuses another, unless `same_system` is set.
    """

    name: str
    provider: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    reports_cost: bool = False
    secrets: tuple[str, ...] = field(default=(), repr=False)
    endpoint: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Usage:
    """What some calls used. `cost_usd` is None unless every model call had a known price."""

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None


class ModelCall(NamedTuple):
    """One request to a model.

    Attributes:
        observed: It was read from the provider's reply, and not given to `record_usage`.
        answered_by: The model that the reply names.
        units: The reply's counts, under the names that the price list has for them.
        tier: The service tier and the speed that the reply names.
        unfinished: The reply was cut off, refused or filtered.
    """

    model: str
    provider: str | None
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost_usd: float | None
    observed: bool = False
    answered_by: str | None = None
    units: tuple[tuple[str, int], ...] = ()
    tier: tuple[tuple[str, str], ...] = ()
    unfinished: bool = False


METER: ContextVar[list[ModelCall] | None] = ContextVar("textopt_meter", default=None)


def record_usage(
    model: str,
    input_tokens: int | None = 0,
    output_tokens: int | None = 0,
    *,
    cached_tokens: int | None = 0,
    cost_usd: float | None = None,
    provider: str | None = None,
) -> None:
    """Charge one model call to the rollout or reflection in progress; outside a run, do nothing.

    `cached_tokens` is the part of `input_tokens` that the provider read from its prompt cache.
    A call with neither tokens nor a cost is of unknown price, not free. A call whose reply the
    run has read by itself, as it does with the providers' SDKs, is not charged twice.
    """
    if (meter := METER.get()) is not None:
        tokens = int(input_tokens or 0), int(output_tokens or 0), int(cached_tokens or 0)
        cost = float(cost_usd) if cost_usd is not None and 0 <= cost_usd < math.inf else None
        meter.append(ModelCall(str(model), provider, *tokens, cost))


def calls_model(*models: str | Model) -> Callable[[F], F]:
    """Declare the models that a function calls and charges with `record_usage`.

    A dollar cap is accepted only if the system and the reflection model are declared, or use the
    OpenAI or Anthropic SDK. With no arguments, the declaration is that the function costs nothing.
    A metric needs no declaration.
    """

    def declare(function: F) -> F:
        declared = tuple(Model(each) if isinstance(each, str) else each for each in models)
        function.models = declared  # type: ignore[attr-defined]
        return function

    return declare


def models_of(function: object) -> tuple[Model, ...] | None:
    """The models that `function` declares, or None if what it spends is unknown."""
    models = getattr(function, "models", None)
    declared = isinstance(models, tuple) and all(isinstance(each, Model) for each in models)
    return models if declared else None


def spent(counts: Mapping[str, int], usages: Iterable[Usage]) -> str:
    """Counts of calls, with the tokens and dollars that they used, as a phrase."""
    parts = [
        f"{count:,} {name.removesuffix('s') if count == 1 else name}"
        for name, count in counts.items()
        if count
    ] or ["nothing"]
    used = [usage for usage in usages if usage.model_calls]
    if used:
        parts.append(f"{sum(u.input_tokens + u.output_tokens for u in used):,} tokens")
        costs = [usage.cost_usd for usage in used if usage.cost_usd is not None]
        parts.append(f"${sum(costs):.4f}" if len(costs) == len(used) else "cost unknown")
    return ", ".join(parts)
