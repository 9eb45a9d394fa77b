"""Races sets of few-shot examples for the leader."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator

from textopt_core.engine.search import Search
from textopt_core.optimizers import demos
from textopt_core.optimizers.racing.ledger import Ledger
from textopt_core.optimizers.racing.paired import FIRST_WAVE, halving_race
from textopt_core.protocols.demos import Demo, parse_demos
from textopt_core.protocols.plain import as_text
from textopt_core.protocols.records import Candidate

_HARVESTED = 4
_MOST_ROWS = 64
_LEAST_ALONE, _LEAST_SHARED = 100, 40


class DemoSets:
    """Takes turns with the instructions, and waits twice as long after each race that it loses."""

    def __init__(self, search: Search, ledger: Ledger) -> None:
        self._search, self._ledger = search, ledger
        self._losses = self._next_turn = 0

    async def round(self, *, alone: bool) -> bool:
        """Whether a new set took the lead. `alone` says that there is nothing else to spend on."""
        search, spare = self._search, self._ledger.spare()
        if not search.demo_components or (search.iteration < self._next_turn and not alone):
            return False
        share = max(spare // 3, _LEAST_ALONE if alone else _LEAST_SHARED)
        has_won = await _race(search, self._ledger, min(spare, share))
        self._losses = 0 if has_won else self._losses + 1
        self._next_turn = search.iteration + 2 * 2**self._losses
        return has_won


async def _race(search: Search, ledger: Ledger, budget: int) -> bool:
    before, origins = ledger.spare(), set[str | None]()
    challengers: list[Candidate] = []
    if len(ledger.entries) < 2 * FIRST_WAVE:
        await ledger.look(ledger.take_unseen(min(2 * FIRST_WAVE, budget // 4)))
    async for source, chosen in _proposals(search, ledger, budget):
        if len(challengers) >= max(1, budget // (4 * FIRST_WAVE)):
            break
        is_new = chosen and not search.find(ledger.leader, chosen)
        if is_new and (child := search.derive([ledger.leader], chosen, source)):
            challengers.append(child)
            origins.update(demo.origin for each in chosen.values() for demo in each)
    rows = search.rng.sample(ledger.rows, min(len(ledger.rows), 4 * _MOST_ROWS))
    rows.sort(key=lambda row: search.origin(row) in origins)
    left = min(budget - (before - ledger.spare()), ledger.spare())
    winner, outcomes = await halving_race(
        search, ledger.leader, challengers, rows[:_MOST_ROWS], left
    )
    if has_won := winner is not ledger.leader:
        ledger.advance(winner, ledger.entries.values())
    ledger.record(outcomes)
    return has_won


async def _proposals(
    search: Search, ledger: Ledger, budget: int
) -> AsyncIterator[tuple[str, demos.DemoSet]]:
    """The likeliest sets first, since a small budget races only the first few."""
    current = {name: parse_demos(ledger.leader.texts[name]) for name in search.demo_components}
    groups = demos.by_label(search, ledger.rows)
    seen = {row: entry.last for row, entry in ledger.entries.items()}

    async def labelled() -> demos.DemoSet:
        rows = demos.balanced_rows(search, groups, demos.labelled_count(groups))
        return await demos.labelled_set(search, ledger.leader, rows, seen, budget // 4)

    if any(current.values()):
        yield "fix_demos", _with_failures(search, ledger, current)
    yield "labels", await labelled()
    outcomes = search.rng.sample(list(seen.values()), len(seen))
    harvested = demos.harvested_set(search, outcomes, _HARVESTED)
    yield "harvest", {name: _fit(current[name], new, search) for name, new in harvested.items()}
    yield "labels", await labelled()
    if any(current.values()):
        yield "zero_shot", {name: [] for name in current}
    yield "labels", harvested | await labelled()


def _with_failures(search: Search, ledger: Ledger, current: demos.DemoSet) -> demos.DemoSet:
    """The current demos, with the right answers to some rows that the leader gets wrong."""
    failing = [entry for entry in ledger.failing() if not entry.stale]
    chosen = search.rng.sample(failing, min(len(failing), demos.MOST_LABELLED // 4))
    fixed = {}
    for name, own in current.items():
        found = (demos.labelled_demo(search, name, entry.row, entry.last) for entry in chosen)
        if new := [demo for demo in found if demo]:
            fixed[name] = _fit(own, new, search)
    return fixed


def _fit(old: list[Demo], new: list[Demo], search: Search) -> list[Demo]:
    """Both in random order, less old ones of the commonest answers if there are too many."""
    kept = [demo for demo in old if demo not in new]
    while kept and len(kept) + len(new) > demos.MOST_LABELLED:
        answers = Counter(as_text(demo.output) for demo in kept + new)
        kept.remove(max(kept, key=lambda demo: answers[as_text(demo.output)]))
    return search.rng.sample(kept + new, len(kept) + len(new))
