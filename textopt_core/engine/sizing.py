"""Fits the held-out splits to a cap on dollars or time, once a few rollouts have been measured."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from textopt_core.engine.accounts import MARGIN, SHARE_FOR_TEST
from textopt_core.engine.plan import Plan
from textopt_core.engine.pricing import Pricing
from textopt_core.engine.splits import LEAST_HELD_OUT, VALIDATIONS_IN_A_BUDGET
from textopt_core.protocols.records import Row
from textopt_core.protocols.result import RunWarning

# A new instruction, or a set of demos, adds about this many tokens to each rollout.
_ADDED_TOKENS = 1_000


class RolloutCost(NamedTuple):
    """What one of the seed's rollouts takes. `seconds` allows for those that run at once."""

    dollars: float
    seconds: float


def sampled(rows: Sequence[Row], count: int) -> list[Row]:
    """A random sample, in the rows' order. It is part of every larger one, as ids are digests."""
    chosen = set(sorted(rows, key=lambda row: row.id)[:count])
    return [row for row in rows if row in chosen]


def fit_splits(plan: Plan, cost: RolloutCost, rows_run: int) -> None:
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
