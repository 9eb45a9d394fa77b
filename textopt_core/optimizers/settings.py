"""Applies the settings that several optimizers have: budget-dependent defaults and stop rules."""

from __future__ import annotations

import math
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, TypeAlias

from annotated_types import Ge

from textopt_core.engine.search.search import Search
from textopt_core.measurement.scale import RowScore

ScoreThreshold: TypeAlias = Annotated[float, Ge(-math.inf)]  # any number but NaN


def or_default(setting: int | None, default: int, *limits: int) -> int:
    """The setting if it is given. Otherwise the default, reduced to the limits but not below 1."""
    return max(1, min(default, *limits)) if setting is None else setting


def reflections_left(search: Search, cap: int | None) -> int:
    """How many more reflections the optimizer's `max_reflection_calls` allows."""
    return sys.maxsize if cap is None else cap - search.reflections_used


def reached_cap(search: Search, reflections: int | None, **steps: int | None) -> str | None:
    """The name of the optimizer's cap on steps or reflections that has been reached, if any."""
    for name, cap in steps.items():
        if cap is not None and search.iteration >= cap:
            return name
    return None if reflections_left(search, reflections) > 0 else "max_reflection_calls"


def perfect_score(search: Search, row_scores: Sequence[RowScore] = ()) -> str | None:
    """A stop reason if every row has the highest score. By default, checks the best candidate."""
    if search.wants_shorter:
        return None
    row_scores = row_scores or search.marks(search.best)
    return "perfect_score" if all(map(search.scale.is_perfect, row_scores)) else None


async def revise_in_rounds(
    search: Search,
    run_round: Callable[[str, int], Awaitable[None]],
    *,
    proposals: int,
    cost: int,
    reserve: int = 0,
    max_rounds: int | None,
    max_reflection_calls: int | None,
    incumbent_scores: Callable[[], Sequence[RowScore]] = tuple,
) -> str | None:
    """Call `run_round(component, count)` for each instruction in turn, and return the stop reason.

    A round makes up to `proposals` proposals of `cost` rollouts each, and leaves `reserve` rollouts
    unspent. A perfect score of the best candidate, or in `incumbent_scores()`, ends the rounds.
    """
    while True:
        reason = (
            perfect_score(search)
            or perfect_score(search, incumbent_scores())
            or reached_cap(search, max_reflection_calls, max_rounds=max_rounds)
        )
        if reason or not search.next_step(cost + reserve):
            return reason
        component = search.instructions[(search.iteration - 1) % len(search.instructions)]
        affordable = (search.remaining() - reserve) // cost
        count = min(proposals, affordable, reflections_left(search, max_reflection_calls))
        await run_round(component, count)
