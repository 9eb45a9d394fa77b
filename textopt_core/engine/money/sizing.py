"""Sizes a search's held-out splits and reflection prompts to its caps on dollars and time."""

from __future__ import annotations

import math
import sys

from textopt_core.engine.money.budget import MARGIN, SHARE_FOR_TEST
from textopt_core.engine.money.pricing import CHARACTERS_A_TOKEN, Pricing
from textopt_core.engine.task.options import SearchTask
from textopt_core.engine.task.plan import Plan
from textopt_core.engine.task.splits import MIN_HELD_OUT, VALIDATIONS_PER_BUDGET, sample_rows
from textopt_core.protocols.result import RunWarning
from textopt_core.protocols.usage import models_of
from textopt_core.utils.options import option

# A new instruction, or a set of demos, adds about this many tokens to each rollout.
_ADDED_TOKENS = 1_000
# The evidence in one reflection prompt may cost this share of the cap on dollars.
_SHARE_FOR_EVIDENCE = 0.05


def affordable_evidence(task: SearchTask) -> int:
    """The most characters of evidence that one reflection prompt can pay for."""
    price = Pricing(task.prices).input_token_price(models_of(task.proposer))
    tokens = _count(_SHARE_FOR_EVIDENCE * (task.max_cost_usd or math.inf), price)
    return int(min(tokens * CHARACTERS_A_TOKEN, sys.maxsize))


def too_small_for_a_comparison(plan: Plan[SearchTask], rollout_dollars: float) -> str | None:
    """A warning if the dollars cannot pay for validating the seed and one proposal."""
    least = 2 * min(MIN_HELD_OUT, len(plan.splits.validation)) * rollout_dollars
    if least <= (plan.task.max_cost_usd or math.inf):
        return None
    return (
        f"One rollout cost ${rollout_dollars:.4f}, so comparing one proposal with the seed takes "
        f"at least ${least:.4f}. Raise {option('max_cost_usd')}, and resume the run."
    )


def fit_splits(
    plan: Plan[SearchTask], rollout_dollars: float, rollout_seconds: float, rows_run: int
) -> None:
    """Drop held-out rows until most of the budget is left for the search.

    A validation set that the user gave is cut only if it would take a third of the budget. A test
    set that the user gave is never cut: the test runs as many rows as its share pays for.
    """
    task, splits = plan.task, plan.splits
    token_price = Pricing(task.prices).input_token_price(task.adapter.models)
    later_dollars = rollout_dollars + _ADDED_TOKENS * token_price
    test_row_dollars = rollout_dollars + later_dollars  # for the seed and for the winner
    dollars, seconds = task.max_cost_usd or math.inf, task.max_seconds or math.inf
    rows, test_rows = len(splits.validation), len(splits.test)
    if task.test_set is None:
        affordable = _count(SHARE_FOR_TEST * dollars, MARGIN * test_row_dollars)
        test_rows = int(min(test_rows, max(MIN_HELD_OUT, affordable)))
    dollars -= min(SHARE_FOR_TEST * dollars, test_rows * test_row_dollars)
    rollouts = min(_count(dollars, later_dollars), _count(seconds, rollout_seconds))
    if task.validation_set is None or 3 * rows > rollouts:
        rows = int(min(rows, max(MIN_HELD_OUT, rows_run, rollouts / VALIDATIONS_PER_BUDGET)))
    if (rows, test_rows) != (len(splits.validation), len(splits.test)):
        message = (
            f"To leave most of the budget to the search, it used {rows} of "
            f"{len(splits.validation)} validation rows and {test_rows} of {len(splits.test)} test "
            "rows."
        )
        splits.warnings.append(RunWarning("splits_fitted_to_budget", message))
        splits.validation[:] = sample_rows(splits.validation, rows)
        splits.test[:] = sample_rows(splits.test, test_rows)


def _count(amount: float, each: float) -> float:
    return amount / each if each else math.inf
