"""The racing search's rounds, and its use of the validation rows."""

from __future__ import annotations

from dataclasses import dataclass

from textopt_core.engine.optimizer import Optimizer, Outline
from textopt_core.engine.search import Search
from textopt_core.optimizers.racing.demo_sets import DemoSets
from textopt_core.optimizers.racing.ledger import Ledger
from textopt_core.optimizers.racing.paired import lead
from textopt_core.optimizers.racing.revising import Reviser
from textopt_core.protocols.errors import SetupError

_LEAST_ROUND = 4
_WORTH_A_ROUND = 20
_PATIENCE = 6
_SWEEPS_AROUND_A_CHECK = 8
# In units of chance. One win and no loss is a lead of 1.
_ENOUGH_LEAD, _BEHIND = 0.85, -1.0


@dataclass(frozen=True)
class RacingOptimizer(Optimizer):
    """The default search. It has no settings: it learns the task's noise and plans to the budget.

    It reflects on persistent failures, races each edit on the rows that the edit is likely to
    change, and keeps one leader. Only the seed and a few leaders are validated. Without a
    reflection model it races demo sets alone.
    """

    def least_budget(self, outline: Outline) -> int:
        if not outline.demo_components and not outline.can_reflect:
            raise SetupError(
                "There is nothing to search: pass reflect= to rewrite the instructions, or name "
                "demo_components= to search examples."
            )
        return 2 * outline.validation_rows + 2 * _LEAST_ROUND

    async def search(self, search: Search) -> str | None:
        ledger, sweep = Ledger(search), len(search.validation)
        reviser, demo_sets = Reviser(search, ledger), DemoSets(search, ledger)
        search.promote(search.seed)
        idle = checked_at = 0
        needs = _LEAST_ROUND
        while idle < _PATIENCE and search.next_step(sweep + needs):
            ledger.forget_the_oldest()
            revises = bool(search.instructions) and search.outline.can_reflect
            moved = await demo_sets.round(alone=not revises)
            if revises:
                moved = await reviser.round() or moved
            idle = 0 if moved else idle + 1
            # On long runs, a stop should have something to return.
            is_due = search.rollouts_used >= max(_SWEEPS_AROUND_A_CHECK * sweep, 2 * checked_at)
            if is_due and ledger.spare() >= _SWEEPS_AROUND_A_CHECK * sweep:
                await _validate_leader(search, ledger)
                checked_at = search.rollouts_used
            needs = _LEAST_ROUND if ledger.leader is search.seed else _WORTH_A_ROUND
        await _validate_leader(search, ledger)
        if idle < _PATIENCE:
            return None
        is_flawless = not ledger.unseen and not ledger.failing()
        return "no_failures" if is_flawless else "finished"


async def _validate_leader(search: Search, ledger: Ledger) -> None:
    """Make the leader the winner so far, or fall back to the winner if it is clearly worse."""
    leader, scale = ledger.leader, search.scale
    await search.validate(leader)
    marks, seed_marks = search.marks(leader), search.marks(search.seed)
    if lead(scale, marks, search.marks(search.best)) < _BEHIND:
        search.reject(
            leader, f"it did worse on the validation rows than candidate {search.best.id}"
        )
        ledger.advance(search.best, ledger.entries.values())
    elif lead(scale, marks, seed_marks) >= _ENOUGH_LEAD:
        search.promote(leader)
    elif leader is not search.seed:
        search.reject(leader, "its lead over the seed on the validation rows could well be chance")
