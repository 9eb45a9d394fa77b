"""Detects a search that cannot make progress."""

from __future__ import annotations

from collections.abc import Iterable

from textopt_core.engine.calls.rollouts import Trial
from textopt_core.engine.money.budget import BudgetTracker
from textopt_core.engine.search.pool import CandidatePool
from textopt_core.errors import SearchStopped
from textopt_core.protocols.records import Outcome, Row

_MAX_REJECTED_IN_A_ROW = 12
_MAX_WITHOUT_SIGNAL = 8
_MAX_WITHOUT_CHARGE = 200
_TIES_FOR_NO_EFFECT = 30


class StoppingRules:
    """The reasons to end a search, other than its caps.

    Attributes:
        reflection_cap: The name of the cap that left no room for a reflection, once one has.
    """

    def __init__(self, pool: CandidatePool, budget: BudgetTracker, training_rows: int) -> None:
        self._pool, self._budget = pool, budget
        self._max_idle_requests = 1_000 + 4 * training_rows
        self._rollouts = self._idle_requests = 0
        self.reflection_cap: str | None = None
        self.is_closed = False

    def reason_not_to_propose(self) -> str | None:
        pool = self._pool
        if self.reflection_cap:
            return self.reflection_cap
        if pool.rejected_in_a_row >= _MAX_REJECTED_IN_A_ROW:
            return "no_new_proposals"
        if pool.scale.has_no_signal and pool.admitted >= _MAX_WITHOUT_SIGNAL:
            return "no_signal"
        if self._budget.is_endless and pool.admitted >= _MAX_WITHOUT_CHARGE:
            return "nothing_charged"
        return None

    def check_request(self) -> None:
        """Stop an optimizer that keeps making requests that lead to no new rollout."""
        if self.is_closed:
            raise SearchStopped("finished")
        rollouts = self._budget.used.calls["rollout"]
        idle = self._idle_requests = self._idle_requests + 1 if rollouts == self._rollouts else 0
        self._rollouts = rollouts
        is_stuck = idle > 1 and self._pool.rejected_in_a_row > 5 * _MAX_REJECTED_IN_A_ROW
        if is_stuck or idle > self._max_idle_requests:
            raise SearchStopped("no_new_proposals")


class TextEffect:
    """Finds out whether the texts matter, by comparing each row's scores across candidates."""

    def __init__(self) -> None:
        self._first: dict[Row, tuple[int, float | None]] = {}
        self._ties = 0
        self._has_differed = False

    @property
    def is_absent(self) -> bool:
        return not self._has_differed and self._ties >= _TIES_FOR_NO_EFFECT

    def observe(self, trials: Iterable[Trial], outcomes: Iterable[Outcome]) -> None:
        for (candidate, row, _), outcome in zip(trials, outcomes, strict=True):
            if self._has_differed:
                return
            if outcome.status != "lost":
                id, score = self._first.setdefault(row, (candidate.id, outcome.score))
                self._has_differed = score != outcome.score
                self._ties += id != candidate.id
