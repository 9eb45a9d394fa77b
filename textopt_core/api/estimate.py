"""Estimates what a run will cost, by running its search on a simulated system."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from textopt_core.engine.money.pricing import CHARACTERS_A_TOKEN, Pricing
from textopt_core.engine.reflection.prompts import fenced
from textopt_core.engine.task.plan import Plan, outline_of
from textopt_core.errors import SetupError
from textopt_core.protocols.adapter import Adapter, Component, Rollout, RolloutContext
from textopt_core.protocols.multimodal import CHARACTERS_PER_IMAGE
from textopt_core.protocols.records import Score
from textopt_core.protocols.usage import Model, models_of, record_usage
from textopt_core.run.optimize import optimize
from textopt_core.run.planning import OptimizeOptions, make_plan, read_options
from textopt_core.run.result import Result
from textopt_core.utils.formatting import Printable, fact
from textopt_core.utils.json_values import JsonConverter, as_text
from textopt_core.utils.options import PositiveInt, check_values, option

# Simulate this many rollouts, or this many minimum budgets if that is more, then extrapolate.
_ROLLOUTS_SIMULATED, _MIN_BUDGETS_SIMULATED = 10_000, 10

Tokens: TypeAlias = tuple[int, int]

# Later candidates score a little higher, so that a search does not give up and seem cheap.
_DRIFT = 0.004
_FREE_ANSWER = "word " * 160
_FEEDBACK = "word " * 30
_ADDITION = "word " * 120


@dataclass(frozen=True, repr=False, kw_only=True)
class Estimate(Printable):
    """What a run is likely to use. The counts are None if they cannot be predicted from its caps.

    Attributes:
        rollouts: Rollouts of the search.
        test_rollouts: The most rollouts on the test set.
        reflections: Calls of the reflection model.
        proposals: New candidates that fit in the budget.
        cost_usd: Dollars for all of these; None unless every model's price is known.
        least_metric_calls: The least `max_metric_calls` that pays for one proposal.
        split_sizes: How many rows each split will have.
        optimizer: The name of the search.
    """

    rollouts: int | None
    test_rollouts: int
    reflections: int | None
    proposals: int | None
    cost_usd: float | None
    least_metric_calls: int
    split_sizes: dict[str, int]
    optimizer: str

    def _lines(self) -> Iterator[str]:
        search = (
            f"unknown: it runs until {option('max_seconds')} or {option('max_cost_usd')} stops it"
            if self.rollouts is None
            else f"about {self.rollouts:,} rollouts and {self.reflections:,} reflections, for "
            f"{self.proposals:,} proposals"
        )
        yield f"Estimate for {self.optimizer}:"
        yield fact("Rows", ", ".join(f"{size:,} {name}" for name, size in self.split_sizes.items()))
        yield fact("Search", search)
        yield fact("Test", f"at most {self.test_rollouts:,} rollouts")
        yield fact("Cost", "unknown" if self.cost_usd is None else f"roughly ${self.cost_usd:,.4f}")
        least = option("max_metric_calls", self.least_metric_calls)
        yield fact("Minimum", f"{least} pays for one proposal")


def estimate(
    *, rollout_tokens: Tokens | None = None, reflection_tokens: Tokens | None = None, **options: Any
) -> Estimate:
    """Price a run before it starts. Neither the system, the metric nor any model is called.

    It takes the options of `optimize`, and refuses what that would refuse. The search is run on
    random scores, so about half of its proposals seem to help.

    Args:
        rollout_tokens: The input and output tokens of each declared model in one rollout. By
            default they are guessed from the texts, the row and its reference answer, which
            leaves out retrieved text, tool calls and reasoning.
        reflection_tokens: The same for one reflection. By default, guessed from its prompt.
    """
    given = {"rollout_tokens": rollout_tokens, "reflection_tokens": reflection_tokens}
    check_values(Sequence[PositiveInt] | None, **given)
    for name, tokens in given.items():
        if tokens is not None and len(tokens) != 2:
            raise SetupError(f"{name} must be (input tokens, output tokens), not {tokens!r}.")
    plan = make_plan(read_options(options), {})
    task, least = plan.task, plan.task.algorithm.least_budget(outline_of(plan))
    system = SimulatedSystem(plan, rollout_tokens)
    reflect = SimulatedReflection(plan, reflection_tokens)
    pricing = Pricing(task.prices)
    is_priced = bool(system.models or reflect.models) and all(
        models is not None and all(pricing.knows(replace(m, reports_cost=False)) for m in models)
        for models in (system.models, reflect.models)
    )
    calls, dollars = task.max_metric_calls or math.inf, task.max_cost_usd if is_priced else None
    horizon = int(min(calls, max(_ROLLOUTS_SIMULATED, _MIN_BUDGETS_SIMULATED * least)))
    result = _simulate(plan, system, reflect, horizon, dollars)

    test_rollouts = 2 * len(plan.splits.test)
    search_cost = result.usage.cost_usd or 0
    test_cost = (result.test_usage.cost_usd or 0) * test_rollouts / (result.test_metric_calls or 1)
    factor = 1.0
    if result.stop_reason == "max_metric_calls" and horizon < calls:
        by_dollars = (dollars - test_cost) / search_cost if dollars and search_cost else math.inf
        factor = min(calls / horizon, by_dollars)

    def scaled(count: int) -> int | None:
        return int(count * factor) if factor < math.inf else None

    cost = min(search_cost * factor + test_cost, dollars or math.inf)
    return Estimate(
        rollouts=scaled(result.metric_calls),
        test_rollouts=test_rollouts,
        reflections=scaled(result.reflection_calls),
        proposals=scaled(len(result.candidates) - 1),
        cost_usd=cost if is_priced and factor < math.inf else None,
        least_metric_calls=least,
        split_sizes=result.split_sizes,
        optimizer=result.optimizer,
    )


def _simulate(
    plan: Plan[OptimizeOptions],
    system: SimulatedSystem,
    reflect: SimulatedReflection,
    calls: int,
    dollars: float | None,
) -> Result:
    task, splits = plan.task, plan.splits
    rows = {name: [row.datum for row in each] for name, each in splits.by_name().items()}
    is_reused = [row.id for row in splits.validation] == [row.id for row in splits.training]
    return optimize(
        seed_candidate=task.seed_candidate,
        adapter=system,
        training_set=rows["training"],
        validation_set="reuse_training" if is_reused else rows["validation"],
        test_set=rows["test"] or None,
        reflect=reflect if task.can_reflect else None,
        optimizer=plan.task.algorithm,
        max_metric_calls=calls,
        max_cost_usd=dollars,
        prices=task.prices,
        gold_output=task.gold_output,
        guidance=task.guidance,
        prompt_builder=task.prompt_builder,
        instance_id=task.instance_id,
        group_by=id,  # the plan has looked for near-duplicates already
        seed=task.seed,
        run_dir=None,
        progress=False,
    )


class SimulatedSystem(Adapter):
    """Has the real adapter's components and models. It answers at random, with no call."""

    def __init__(self, plan: Plan[OptimizeOptions], tokens: Tokens | None) -> None:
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
        plain = JsonConverter()
        given, expected = as_text(plain(self.reader.input(datum))), self.reader.expected(datum)
        images = " " * CHARACTERS_PER_IMAGE * len(plain.media)
        output = _FREE_ANSWER if expected is None else as_text(plain(expected))
        _charge(self.models, self._tokens, "".join([*candidate.values(), given, images]), output)
        noise = random.Random(f"{context.candidate_id} {given}").random()
        low, high = self._range
        score = low + (high - low) * (noise + _DRIFT * context.candidate_id)
        return Rollout(output, Score(score, _FEEDBACK))


class SimulatedReflection:
    """Answers every prompt with a new text, a paragraph longer than the longest instruction."""

    def __init__(self, plan: Plan[OptimizeOptions], tokens: Tokens | None) -> None:
        task = plan.task
        writer = task.adapter.propose or task.reflect
        self.models = () if writer is None else models_of(writer)
        texts = (task.seed_candidate[name] for name in outline_of(plan).instructions)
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
