"""The first rollouts of a run, which show that the system works and what a rollout costs."""

from __future__ import annotations

import math

from textopt_core.engine.assembly import SMOKE_TEST_ROWS, Engine
from textopt_core.engine.calls.rollouts import Trial
from textopt_core.engine.money.sizing import fit_splits, too_small_for_a_comparison
from textopt_core.engine.search.search import Search
from textopt_core.engine.storage.charges import PICO
from textopt_core.engine.task.options import SearchTask
from textopt_core.engine.task.plan import Plan, outline_of
from textopt_core.engine.task.splits import sample_rows
from textopt_core.errors import RunError, SearchStopped

_ROWS_TO_PRICE = 8


async def measure_cost(
    plan: Plan[SearchTask], engine: Engine, search: Search, *, may_resize: bool
) -> None:
    """Run the seed on a few rows, and then fit the splits to the caps on dollars and time."""
    concurrency, budget = plan.task.concurrency, engine.budget
    if budget.caps_dollars:
        await search.evaluate(search.seed, sample_rows(search.validation, 1), "validation")
        warning = too_small_for_a_comparison(plan, budget.used.picodollars / PICO)
        if may_resize and warning:
            search.warn("budget_too_small", warning)
            raise SearchStopped("max_cost_usd")
    at_once = min(concurrency, SMOKE_TEST_ROWS) if budget.caps_seconds else 0
    rows, before = sample_rows(search.validation, max(_ROWS_TO_PRICE, at_once)), budget.spend()
    await search.evaluate(search.seed, rows, "validation")
    if may_resize:
        slots = math.ceil(len(rows) / concurrency) * concurrency
        was_run = budget.spend().metric_calls > before.metric_calls
        seconds = (budget.seconds - before.seconds) / slots if was_run else 0
        fit_splits(plan, budget.used.picodollars / PICO / len(rows), seconds, len(rows))
        search.outline = outline_of(plan)


def require_measured_goal(search: Search) -> None:
    """End the run if the seed's validation gave no value for a figure that the goal needs."""
    figures = search.assessment(search.seed).figures
    if figures.get("cost", 0) is None:
        raise RunError(
            "The goal needs the cost of a rollout, but the seed's calls had no price or no usage."
        )
    if unknown := [name for name in search.goal.metric_objectives if figures[name] is None]:
        given = sorted({name for each in search.marks(search.seed) for name in each.objectives})
        raise RunError(
            f"There is a constraint on {unknown[0]!r}, but the metric gave no such objective on "
            f"any validation row. It gave: {', '.join(map(repr, given)) or 'none'}."
        )


async def smoke_test_seed(engine: Engine, search: Search) -> None:
    """Start the seed's validation with a sample, so that a bug that breaks every row is cheap."""
    seed, rows = search.seed, sample_rows(search.validation, SMOKE_TEST_ROWS)
    search.start_validation(seed, rows)
    outcomes = await search.evaluate(seed, rows[:1], "validation")
    if outcomes[0].score is None:
        outcomes = await search.evaluate(seed, rows, "validation")
    if all(o.score is None for o in outcomes) and len({o.feedback for o in outcomes}) > 1:
        outcomes = await search.evaluate(seed, search.validation, "validation")
    if all(outcome.score is None for outcome in outcomes):
        raise engine.no_score_error("The seed", {Trial(seed, o.row): o for o in outcomes})
    search.start_validation(seed)
