"""Compares whole candidates on the same rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from textopt_core.engine.search.search import Search
from textopt_core.measurement.scale import RowResult, Scale
from textopt_core.protocols.records import Candidate, Outcome, Row

# The fewest rows that are worth a wait. The search's other sizes are multiples of it.
BATCH = 16
# Each rung keeps the best third, so that a race has few waits in a row.
_REDUCTION = 3


def z_score(scale: Scale, challenger: Iterable[RowResult], holder: Iterable[RowResult]) -> float:
    """The challenger's paired lead, in standard errors. On pass or fail, this is McNemar's test."""
    differences = scale.differences(challenger, holder)
    spread = math.sqrt(math.fsum(each * each for each in differences))
    return math.fsum(differences) / spread if spread else 0.0


def spare(search: Search) -> int:
    """The rollouts that are left, with one validation set aside."""
    return max(0, search.remaining() - len(search.validation))


def _length(candidate: Candidate) -> int:
    return sum(map(len, candidate.texts.values()))


async def successive_halving(
    search: Search, field: Sequence[Candidate], rows: Sequence[Row], budget: int
) -> dict[Candidate, list[Outcome]]:
    """The rollouts of each, the best first (Karnin et al., 2013). Of equals, the shorter wins."""
    seen: dict[Candidate, list[Outcome]] = {each: [] for each in field}
    field, losers, done = list(field), list[Candidate](), 0
    while len(field) > 1:
        survivors = math.ceil(len(field) / _REDUCTION)
        share = len(field) / (len(field) + survivors * (survivors > 1))
        rung = rows[done : done + int(budget * share) // len(field)]
        results = await search.evaluate_each([(each, rung) for each in field], "race")
        for candidate, outcomes in zip(field, results, strict=True):
            seen[candidate] += outcomes
        done, budget = done + len(rung), budget - len(rung) * len(field)
        if done:
            field.sort(key=lambda each: (-search.scale.mean_rank_value(seen[each]), _length(each)))
        for loser in field[survivors:]:
            search.reject(loser, f"it lost a paired race of {done} rows")
        field, losers = field[:survivors], field[survivors:] + losers
    return {each: seen[each] for each in field + losers}
