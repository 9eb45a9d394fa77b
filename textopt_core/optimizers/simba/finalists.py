"""Which of SIMBA's step winners are validated, and when."""

from __future__ import annotations

import math

from textopt_core.engine.search.search import Search
from textopt_core.protocols.records import Candidate

# On a long run a check comes each time that the steps have cost this many sweeps.
_LONGEST_INTERVAL = 10


class Finalists:
    """Spreads the reserved sweeps over the run, so that a stop has a validated winner to return."""

    def __init__(self, search: Search, count: int) -> None:
        self._search, self._count = search, count
        self._sweep = sweep = len(search.validation)
        # The rollouts that the steps use from one check to the next.
        self._interval = min(search.remaining() / count - sweep, _LONGEST_INTERVAL * sweep)
        self._next_check = search.rollouts_used + self._interval
        self._checks = 0
        self._winners: list[Candidate] = []
        self._publish()

    def reserve(self) -> int:
        """The rollouts that must be left for sweeps after one more step."""
        return max(1, min(self._count, len(self._winners) + 1) - self._checks) * self._sweep

    async def add(self, winner: Candidate) -> None:
        """Enter a step's winner, and validate it if a check is due."""
        self._winners.append(winner)
        if self._search.rollouts_used >= self._next_check:
            await self._search.validate(winner)
            self._checks += 1
            self._next_check += self._sweep + self._interval
            self._publish()

    async def finish(self) -> None:
        """Validate the last winner, and others from all over the run while the budget lasts."""
        try:
            await self._search.validate_affordable(*_evenly(self._winners, self._count))
        finally:
            self._publish()

    def _publish(self) -> None:
        search = self._search
        swept = [each for each in (search.seed, *self._winners) if search.marks(each)]
        # Among equals, the one that the run returns comes first.
        swept.sort(
            key=lambda each: (
                search.scale.mean_rank_value(search.marks(each)),
                each is search.best,
            ),
            reverse=True,
        )
        search.details["finalists"] = [
            {"candidate": each.id, "step": each.iteration, "score": search.score(each)}
            for each in swept
        ]


def _evenly(winners: list[Candidate], count: int) -> list[Candidate]:
    """Some winners from all over the run, the latest first."""
    places = (math.ceil(len(winners) * share / count) - 1 for share in range(count, 0, -1))
    return list(dict.fromkeys(winners[place] for place in places)) if winners else []
