"""The accepted candidates: how they are scored, and which of them becomes a parent."""

from __future__ import annotations

import statistics
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from textopt_core.engine.search.search import Search
from textopt_core.measurement.scale import RowScore
from textopt_core.optimizers.gepa.frontier import Frontier
from textopt_core.optimizers.gepa.validation import ValidationPolicy, lower_bound, subsampled
from textopt_core.protocols.records import Candidate, Row
from textopt_core.utils.json_values import Json

if TYPE_CHECKING:
    from textopt_core.optimizers.gepa.optimizer import GepaOptimizer


class Population:
    """Applies the validation policy, the kind of frontier and the parent selector.

    Attributes:
        rows: The validation rows on which every member is scored.
        marks: How each member did on them.
    """

    def __init__(self, settings: GepaOptimizer, search: Search) -> None:
        self._settings, self._search = settings, search
        self._policy = _policy_of(settings)
        self.rows = self._sample()
        self.marks: dict[Candidate, Sequence[RowScore]] = {}
        self.frontier = Frontier(self.rank)
        self._objective_floors: dict[str, float] = {}
        self._best_outputs: dict[str, Json] = {}
        self._frontier_type = settings.frontier_type
        has_objectives = any(mark.objectives for mark in search.marks(search.seed))
        if self._frontier_type != "instance" and not has_objectives:
            self._frontier_type = "instance"
            search.warn(
                "no_objectives",
                "The metric gave the seed no objectives, so the frontier was taken over rows. "
                "Return textopt.Score(value, objectives={...}).",
            )
        if self._policy.merit:
            search.promote(search.seed)

    def rank(self, candidate: Candidate) -> float:
        return self._search.scale.mean_rank_value(self.marks[candidate])

    async def add(self, *candidates: Candidate) -> None:
        """Score candidates, and let them join. Only a whole sweep lets one win the run."""
        settings, search = self._settings, self._search
        if self._policy.sample:
            samples = await search.evaluate_each([(c, self.rows) for c in candidates], "screen")
            for candidate, sample in zip(candidates, samples, strict=True):
                self.marks[candidate] = tuple(map(RowScore.of, sample))
                if search.scale.beats(self.marks[search.best], sample):
                    search.reject(candidate, "it trailed the leader on the validation sample")
                else:
                    await self._sweep(candidate)
        else:
            await self._sweep(*candidates)
            self.marks.update({candidate: search.marks(candidate) for candidate in candidates})
        for candidate in candidates:
            self.frontier.add(candidate, self._contests(self.marks[candidate]))
            if settings.track_best_outputs and search.marks(candidate):
                await self._track_outputs(candidate)
        search.details["pareto_frontier"] = sorted(each.id for each in self.frontier.weights())

    def leaders(self) -> dict[Candidate, int]:
        """The frontier with its wins. While no member has a score in any contest, all of them."""
        return self.frontier.weights() or dict.fromkeys(self.marks, 1)

    def draw_parent(self, exhausted: Collection[Candidate]) -> Candidate:
        """One member, by the selector, but none of those that have no failure to learn from."""
        settings, rng = self._settings, self._search.rng
        selector = settings.candidate_selector
        weights = {c: wins for c, wins in self.leaders().items() if c not in exhausted}
        if selector != "pareto":
            scores = {each: self.rank(each) for each in self.marks if each not in exhausted}
            if callable(selector):
                parent = selector(scores, weights, rng)
                if not isinstance(parent, Candidate):
                    raise ValueError(f"candidate_selector must return a candidate, not {parent!r}.")
                return parent
            ranked = sorted(scores, key=scores.__getitem__, reverse=True)
            if selector == "epsilon_greedy" and rng.random() < settings.epsilon:
                return rng.choice(ranked)
            if selector != "top_k_pareto":
                return ranked[0]
            weights = self.frontier.weights_among(ranked[: settings.top_k]) or {ranked[0]: 1}
        return rng.choices(list(weights), list(weights.values()))[0]

    def _sample(self) -> list[Row]:
        search = self._search
        if not self._policy.sample:
            return search.validation
        rows = list(self._policy.sample(tuple(search.validation), search.rng) or ())
        if not rows or not all(row in search.validation for row in rows):
            raise ValueError("A policy's sample must return some of the rows that it is given.")
        return rows

    async def _sweep(self, *candidates: Candidate) -> None:
        """Validate candidates, and let one lead if the policy rates it above the leader."""
        search = self._search
        await search.validate(*candidates)
        if merit := self._policy.merit:
            for candidate in candidates:
                own, leading = (
                    merit([search.scale.rank_value(mark) for mark in search.marks(each)])
                    for each in (candidate, search.best)
                )
                if own > leading + 1e-9 * search.scale.span:
                    search.promote(candidate)

    def _contests(self, marks: Sequence[RowScore]) -> list[float | None]:
        """A member's score in each contest of the frontier: rows, objectives' means, or both."""
        rows = [] if self._frontier_type == "objective" else [mark.score for mark in marks]
        if self._frontier_type == "instance":
            return rows
        floors = self._objective_floors
        for mark in marks:
            for name, value in mark.objectives.items():
                floors[name] = min(value, floors.get(name, value))
        # A row without the objective counts as the worst seen, so that failing never helps.
        return rows + [
            statistics.fmean(mark.objectives.get(name, floor) for mark in marks)
            for name, floor in floors.items()
        ]

    async def _track_outputs(self, candidate: Candidate) -> None:
        search, best = self._search, self._best_outputs
        for outcome in await search.evaluate(candidate, search.validation, "outputs"):  # all cached
            held = best.get(outcome.row.id)
            if outcome.score is not None and (not held or outcome.score > held["score"]):
                best[outcome.row.id] = {
                    "candidate": candidate.id,
                    "score": outcome.score,
                    "output": outcome.output,
                }
        search.details["best_outputs"] = [best.get(row.id) for row in search.validation]


def _policy_of(settings: GepaOptimizer) -> ValidationPolicy:
    if isinstance(policy := settings.val_evaluation_policy, ValidationPolicy):
        return policy
    return {
        "full": ValidationPolicy(),
        "subsampled": subsampled(settings.val_sample_size),
        "lower_bound": lower_bound(settings.lower_bound_z),
    }[policy]
