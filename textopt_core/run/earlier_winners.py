"""Keeps the winners of earlier invocations, in case a resumed search takes another path."""

from __future__ import annotations

from textopt_core.engine.assembly import Engine
from textopt_core.engine.search.pool import CandidatePool
from textopt_core.engine.search.search import Search
from textopt_core.engine.storage.journal import Journal, rollout_key
from textopt_core.utils.json_values import digest


def save_winner(journal: Journal) -> None:
    """Add the stored result's winner to the list of earlier winners.

    All are kept, because an invocation that was killed may have stored a worse one.
    """
    result, winners = journal.facts["result"], journal.facts.get("earlier_winners", [])
    if result["best_id"] and result["best_candidate"] not in winners:
        journal.put(earlier_winners=[*winners, result["best_candidate"]])


def restore_winners(engine: Engine, pool: CandidatePool, search: Search) -> None:
    """Add the earlier winners that this search has not validated, with their stored scores."""
    if not search.marks(pool.seed):
        return
    seed, clean, unmask = pool.seed.texts, engine.redactor.clean, engine.redactor.unmask
    for stored in engine.journal.facts.get("earlier_winners", ()):
        # An earlier release stored no marker by which a credential could be put back.
        texts = {
            name: own if clean(own) == stored[name] else unmask(stored[name])
            for name, own in seed.items()
        }
        winner, name = pool.find(texts), digest(texts)
        is_stored = all(rollout_key(name, row, 0) in engine.journal for row in search.validation)
        if (winner and search.marks(winner)) or not is_stored:
            continue
        if winner := winner or search.derive([pool.seed], texts, "earlier_run"):
            pool.restore_validation(winner, engine.rollouts.stored(winner, search.validation))
