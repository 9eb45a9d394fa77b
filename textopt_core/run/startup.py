"""The first rollouts of a run, which show that the system works and fit the splits to its cost."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from textopt_core.engine.assembly import SMOKE_TEST_ROWS, Engine
from textopt_core.engine.calls.rollouts import Trial
from textopt_core.engine.money.budget import MARGIN, SHARE_FOR_TEST
from textopt_core.engine.money.pricing import Pricing
from textopt_core.engine.search.search import Search
from textopt_core.engine.storage.charges import PICO
from textopt_core.engine.task.options import SearchTask
from textopt_core.engine.task.plan import Plan
from textopt_core.engine.task.splits import LEAST_HELD_OUT, VALIDATIONS_IN_A_BUDGET
from textopt_core.errors import SearchStopped
from textopt_core.protocols.records import Row
from textopt_core.protocols.result import RunWarning
from textopt_core.utils.options import option

_ROWS_TO_PRICE = 8

# A new instruction, or a set of demos, adds about this many tokens to each rollout.
_ADDED_TOKENS = 1_000


async def measure_cost(
    plan: Plan[SearchTask], engine: Engine, search: Search, *, may_resize: bool
) -> None:
    """Run the seed on a few rows, and then fit the splits to the caps on dollars and time."""
    task, budget = plan.task, engine.budget
    if cap := task.max_cost_usd:
        await search.evaluate(search.seed, sampled(search.validation, 1), "validation")
        each = budget.used.picodollars / PICO
        least = 2 * min(LEAST_HELD_OUT, len(search.validation)) * each
        if may_resize and least > cap:
            search.warn(
                "budget_too_small",
                f"One rollout cost ${each:.4f}, so comparing one proposal with the seed takes at "
                f"least ${least:.4f}. Raise {option('max_cost_usd')}, and resume the run.",
            )
            raise SearchStopped("max_cost_usd")
    wave = min(task.concurrency, SMOKE_TEST_ROWS) if task.max_seconds else 0
    rows, before = sampled(search.validation, max(_ROWS_TO_PRICE, wave)), budget.spend()
    await search.evaluate(search.seed, rows, "validation")
    if may_resize:
        waves = math.ceil(len(rows) / task.concurrency)
        is_timed = budget.spend().metric_calls > before.metric_calls
        seconds = (budget.seconds - before.seconds) / (waves * task.concurrency) * is_timed
        cost = RolloutCost(budget.used.picodollars / PICO / len(rows), seconds)
        fit_splits(plan, cost, len(rows))
        search.outline = replace(search.outline, validation_rows=len(search.validation))


async def start_on_the_seed(engine: Engine, search: Search) -> None:
    """Begin the seed's validation. A bug that breaks every row shows before all are paid for."""
    seed, rows = search.seed, sampled(search.validation, SMOKE_TEST_ROWS)
    search.start_validation(seed, rows)
    outcomes = await search.evaluate(seed, rows[:1], "validation")
    if outcomes[0].score is None:
        outcomes = await search.evaluate(seed, rows, "validation")
    if all(o.score is None for o in outcomes) and len({o.feedback for o in outcomes}) > 1:
        outcomes = await search.evaluate(seed, search.validation, "validation")
    if all(outcome.score is None for outcome in outcomes):
        raise engine.nothing_scored("The seed", {Trial(seed, o.row): o for o in outcomes})
    search.start_validation(seed)


class RolloutCost(NamedTuple):
    """What one of the seed's rollouts takes. `seconds` allows for those that run at once."""

    dollars: float
    seconds: float


def sampled(rows: Sequence[Row], count: int) -> list[Row]:
    """A random sample, in the rows' order. It is part of every larger one, as ids are digests."""
    chosen = set(sorted(rows, key=lambda row: row.id)[:count])
    return [row for row in rows if row in chosen]


def fit_splits(plan: Plan[SearchTask], cost: RolloutCost, rows_run: int) -> None:
    """Leave out held-out rows until most of the budget is left for the search.

    Of a validation set that the user gave, rows go only if little else could be paid for. Of a
    test set that the user gave, none go: the test runs as many as its share pays for.
    """
    task, splits = plan.task, plan.splits
    later = cost.dollars + _ADDED_TOKENS * Pricing(task.prices).input_token(task.adapter.models)
    dollars, seconds = task.max_cost_usd or math.inf, task.max_seconds or math.inf
    test_rows = len(splits.test)
    if task.test_set is None:
        affordable = _count(SHARE_FOR_TEST * dollars, MARGIN * (cost.dollars + later))
        test_rows = int(min(test_rows, max(LEAST_HELD_OUT, affordable)))
    if task.max_cost_usd:
        dollars -= min(SHARE_FOR_TEST * dollars, test_rows * (cost.dollars + later))
    rollouts = min(_count(dollars, later), _count(seconds, cost.seconds))
    rows = len(splits.validation)
    if task.validation_set is None or 3 * rows > rollouts:
        rows = int(min(rows, max(LEAST_HELD_OUT, rows_run, rollouts / VALIDATIONS_IN_A_BUDGET)))
    if (rows, test_rows) != (len(splits.validation), len(splits.test)):
        message = (
            f"To leave most of the budget to the search, it used {rows} of "
            f"{len(splits.validation)} validation rows and {test_rows} of {len(splits.test)} test "
            "rows."
        )
        splits.warnings.append(RunWarning("splits_fitted_to_budget", message))
        splits.validation[:] = sampled(splits.validation, rows)
        splits.test[:] = sampled(splits.test, test_rows)


def _count(amount: float, each: float) -> float:
    return amount / each if each else math.inf
