"""Joins two lineages that improved different components."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import combinations

from textopt_core.engine.search.search import Search
from textopt_core.optimizers.gepa.population import Population
from textopt_core.protocols.records import Candidate

_SCREEN_ROWS = 5


class Merger:
    """Knows the ancestry of the validated candidates, and the pairs that were tried."""

    def __init__(self, search: Search, population: Population) -> None:
        self._search, self._population = search, population
        self._rank = population.rank
        self._members = {search.seed.id: search.seed}
        self._ancestry = {search.seed.id: {search.seed.id}}
        self._tried: set[tuple[int, int]] = set()
        self.invocations = 0

    def add(self, child: Candidate) -> None:
        self._members[child.id] = child
        self._ancestry[child.id] = {child.id}.union(*(self._ancestry[p] for p in child.parents))

    async def merge(self, frontier: Iterable[Candidate]) -> Candidate | None:
        """A merged child that is no worse than its better parent on a few telling rows."""
        search = self._search
        pairs = list(combinations(sorted(frontier, key=lambda each: each.id), 2))
        search.rng.shuffle(pairs)
        for pair in pairs:
            better, other = sorted(pair, key=self._rank, reverse=True)
            changes = self._what_other_adds(better, other)
            if not changes or search.find(better, changes):
                continue
            self._tried.add((better.id, other.id))
            if child := search.derive([better, other], changes, "merge"):
                self.invocations += 1
                return child if await self._survives(child, better, other) else None
        return None

    def _what_other_adds(self, better: Candidate, other: Candidate) -> dict[str, str]:
        """The texts that only `other` has changed since the two lineages parted."""
        shared = self._ancestry[better.id] & self._ancestry[other.id]
        if {better.id, other.id} & shared or (better.id, other.id) in self._tried:
            return {}
        ancestor = self._members[max(shared)]
        if self._rank(ancestor) > self._rank(other):
            return {}
        return {
            n: text
            for n, text in other.texts.items()
            if better.texts[n] == ancestor.texts[n] != text
        }

    async def _survives(self, child: Candidate, *parents: Candidate) -> bool:
        """Screen on rows where the parents disagree, since there a merge can lose what one had."""
        search, rows = self._search, self._population.rows
        first, second = (self._population.marks[parent] for parent in parents)
        order = search.rng.sample(range(len(first)), len(first))
        chosen = sorted(order, key=lambda index: first[index].score == second[index].score)
        chosen = chosen[:_SCREEN_ROWS]
        outcomes = await search.evaluate(child, [rows[i] for i in chosen], "merge")
        if any(
            search.scale.beats([marks[i] for i in chosen], outcomes) for marks in (first, second)
        ):
            search.reject(child, "it was worse than a parent on the rows that tell them apart")
            return False
        return True
