"""The first rollouts of a run, which show that the system works and what it costs."""

from __future__ import annotations

import math
from dataclasses import replace

from textopt_core.engine.halt import SearchStopped
from textopt_core.engine.pricing import PICO
from textopt_core.engine.rollouts import Trial
from textopt_core.engine.search import Search
from textopt_core.engine.sizing import RolloutCost, fit_splits, sampled
from textopt_core.engine.splits import LEAST_HELD_OUT
from textopt_core.engine.wiring import TRIAL_ROWS, Wiring

_ROWS_TO_PRICE = 8


async def measure_cost(wiring: Wiring, search: Search, *, may_resize: bool) -> None:
    """Run the seed on a few rows, and then fit the splits to the caps on dollars and time."""
    task, accounts = wiring.plan.task, wiring.accounts
    if cap := task.max_cost_usd:
        await search.evaluate(search.seed, sampled(search.validation, 1), "validation")
        each = accounts.used.picodollars / PICO
        least = 2 * min(LEAST_HELD_OUT, len(search.validation)) * each
        if may_resize and least > cap:
            search.warn(
                "budget_too_small",
                f"One rollout cost ${each:.4f}, so comparing one proposal with the seed takes at "
                f"least ${least:.4f}. Raise max_cost_usd, and resume the run.",
            )
            raise SearchStopped("max_cost_usd")
    wave = min(task.concurrency, TRIAL_ROWS) if task.max_seconds else 0
    rows, before = sampled(search.validation, max(_ROWS_TO_PRICE, wave)), accounts.spend()
    await search.evaluate(search.seed, rows, "validation")
    if may_resize:
        waves = math.ceil(len(rows) / task.concurrency)
        is_timed = accounts.spend().metric_calls > before.metric_calls
        seconds = (accounts.seconds - before.seconds) / (waves * task.concurrency) * is_timed
        cost = RolloutCost(accounts.used.picodollars / PICO / len(rows), seconds)
        fit_splits(wiring.plan, cost, len(rows))
        search.outline = replace(search.outline, validation_rows=len(search.validation))


async def start_on_the_seed(wiring: Wiring, search: Search) -> None:
    """Begin the seed's validation. A bug that breaks every row shows before all are paid for."""
    seed, rows = search.seed, sampled(search.validation, TRIAL_ROWS)
    search.start_validation(seed, rows)
    outcomes = await search.evaluate(seed, rows[:1], "validation")
    if outcomes[0].score is None:
        outcomes = await search.evaluate(seed, rows, "validation")
    if all(o.score is None for o in outcomes) and len({o.feedback for o in outcomes}) > 1:
        outcomes = await search.evaluate(seed, search.validation, "validation")
    if all(outcome.score is None for outcome in outcomes):
        raise wiring.nothing_scored("The seed", {Trial(seed, o.row): o for o in outcomes})
    search.start_validation(seed)
