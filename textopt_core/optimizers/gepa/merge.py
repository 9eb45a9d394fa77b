"""GEPA's merge: a crossover of two lineages that improved different components."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import combinations

from textopt_core.engine.search.search import Search
from textopt_core.optimizers.gepa.population import Population
from textopt_core.protocols.records import Candidate

_SCREEN_ROWS = 5


class Merger:
    """Merges pairs of frontier candidates, and tries each pair at most once."""

    def __init__(self, search: Search, population: Population) -> None:
        self._search, self._population = search, population
        self._mean = population.mean
        self._tried: set[tuple[int, int]] = set()
        self.invocations = 0

    async def merge(self, frontier: Iterable[Candidate]) -> Candidate | None:
        """A merged child that is no worse than either parent on a few validation rows."""
        search = self._search
        ancestry: dict[int, set[int]] = {}
        for member in self._population.row_scores:  # parents come before their children
            known = (ancestry.get(id, ()) for id in member.parents)  # a shortened seed has a parent
            ancestry[member.id] = {member.id}.union(*known)
        pairs = list(combinations(sorted(frontier, key=lambda each: each.id), 2))
        search.rng.shuffle(pairs)
        for pair in pairs:
            better, other = sorted(pair, key=self._mean, reverse=True)
            changes = self._changes_from(better, other, ancestry[better.id] & ancestry[other.id])
            if not changes or search.find(better, changes):
                continue
            self._tried.add((better.id, other.id))
            if child := search.derive([better, other], changes, "merge"):
                self.invocations += 1
                return child if await self._passes_screen(child, better, other) else None
        return None

    def _changes_from(
        self, better: Candidate, other: Candidate, shared: set[int]
    ) -> dict[str, str]:
        """The texts that only `other` has changed since the latest of the `shared` ancestors."""
        if {better.id, other.id} & shared or (better.id, other.id) in self._tried:
            return {}
        ancestor = next(each for each in self._population.row_scores if each.id == max(shared))
        if self._mean(ancestor) > self._mean(other):
            return {}
        return {
            n: text
            for n, text in other.texts.items()
            if better.texts[n] == ancestor.texts[n] != text
        }

    async def _passes_screen(self, child: Candidate, *parents: Candidate) -> bool:
        """Screen on rows where the parents disagree, since there a merge can lose what one had."""
        search, rows = self._search, self._population.rows
        first, second = (self._population.row_scores[parent] for parent in parents)
        order = search.rng.sample(range(len(first)), len(first))
        chosen = sorted(order, key=lambda index: first[index].score == second[index].score)
        chosen = chosen[:_SCREEN_ROWS]
        outcomes = await search.evaluate(child, [rows[i] for i in chosen], "merge")
        if any(
            search.scale.beats([row_scores[i] for i in chosen], outcomes)
            for row_scores in (first, second)
        ):
            search.reject(child, "it was worse than a parent on the rows that tell them apart")
            return False
        return True
