"""GEPA's accepted candidates: how they are validated, and their Pareto frontier."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from textopt_core.engine.search.search import Search
from textopt_core.measurement.scale import RowScore
from textopt_core.protocols.records import Candidate, Row
from textopt_core.utils.json_values import Json
from textopt_core.utils.options import check_fields

FrontierType: TypeAlias = Literal["instance", "objective", "hybrid"]


@dataclass(frozen=True, kw_only=True)
class ValidationPolicy:
    """Your own `val_evaluation_policy` for `GepaOptimizer`. Give either function, or both.

    Whatever the policy, the winner was scored on every validation row, and beat the seed's mean.

    Attributes:
        sample: `(rows, rng)` is called once, and picks the validation rows on which children are
            screened and the frontier is computed. Only a child that is no worse than the best
            candidate on them is fully validated.
        merit: `(scores)` rates a validated candidate from its score on each row, and the highest
            rating wins. A row without a score counts as the lowest. By default, the mean.
    """

    sample: Callable[[Sequence[Row], random.Random], Sequence[Row]] | None = None
    merit: Callable[[Sequence[float]], float] | None = None

    def __post_init__(self) -> None:
        check_fields(self)


def subsampled(size: int | None) -> ValidationPolicy:
    """Screens on `size` random rows, by default half."""
    return ValidationPolicy(
        sample=lambda rows, rng: rng.sample(rows, size or math.ceil(len(rows) / 2))
    )


def lower_bound(z: float) -> ValidationPolicy:
    """Rates a candidate by its mean minus `z` standard errors."""

    def merit(scores: Sequence[float]) -> float:
        error = statistics.stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else 0
        return statistics.fmean(scores) - z * error

    return ValidationPolicy(merit=merit)


class Population:
    """The seed and the accepted children, with their scores and their Pareto frontier.

    Attributes:
        rows: The validation rows on which every member is scored.
        row_scores: Each member's scores on those rows.
    """

    def __init__(
        self, search: Search, policy: ValidationPolicy, kind: FrontierType, *, track_outputs: bool
    ) -> None:
        self._search, self._policy, self._tracks_outputs = search, policy, track_outputs
        self.rows = self._sample()
        self.row_scores: dict[Candidate, Sequence[RowScore]] = {}
        self.frontier = Frontier(self.mean)
        self._lowest_objectives: dict[str, float] = {}
        self._best_outputs: dict[str, Json] = {}
        self._frontier_type = kind
        has_objectives = any(row_score.objectives for row_score in search.marks(search.seed))
        if self._frontier_type != "instance" and not has_objectives:
            self._frontier_type = "instance"
            search.warn(
                "no_objectives",
                "The metric gave the seed no objectives, so the frontier was taken over rows. "
                "Return textopt.Score(value, objectives={...}).",
            )
        if self._policy.merit:
            search.promote(search.seed)

    def mean(self, candidate: Candidate) -> float:
        return self._search.scale.mean_rank_value(self.row_scores[candidate])

    async def add(self, *candidates: Candidate) -> None:
        """Score candidates and add them. Only a fully validated one can win the run."""
        search = self._search
        if self._policy.sample:
            samples = await search.evaluate_each([(c, self.rows) for c in candidates], "screen")
            for candidate, sample in zip(candidates, samples, strict=True):
                self.row_scores[candidate] = tuple(map(search.scale.compact, sample))
                if search.scale.beats(self.row_scores[search.best], sample):
                    search.reject(candidate, "it trailed the leader on the validation sample")
                else:
                    await self._validate(candidate)
        else:
            await self._validate(*candidates)
            self.row_scores.update({candidate: search.marks(candidate) for candidate in candidates})
        for candidate in candidates:
            self.frontier.add(candidate, self._frontier_scores(self.row_scores[candidate]))
            if self._tracks_outputs and search.marks(candidate):
                await self._track_outputs(candidate)
        search.details["pareto_frontier"] = sorted(each.id for each in self.frontier.weights())

    def frontier_weights(self) -> dict[Candidate, int]:
        """Each frontier member's number of wins. If no member has a score, all count equally."""
        return self.frontier.weights() or dict.fromkeys(self.row_scores, 1)

    def _sample(self) -> list[Row]:
        search = self._search
        if not self._policy.sample:
            return search.validation
        rows = list(self._policy.sample(tuple(search.validation), search.rng) or ())
        if not rows or not all(row in search.validation for row in rows):
            raise ValueError("A policy's sample must return some of the rows that it is given.")
        return rows

    async def _validate(self, *candidates: Candidate) -> None:
        """Validate candidates, and promote one if the policy rates it above the best so far."""
        search = self._search
        await search.validate(*candidates)
        if merit := self._policy.merit:
            for candidate in candidates:
                own, leading = (
                    merit([search.scale.rank_value(row_score) for row_score in search.marks(each)])
                    for each in (candidate, search.best)
                )
                if own > leading + 1e-9 * search.scale.span:
                    search.promote(candidate)

    def _frontier_scores(self, row_scores: Sequence[RowScore]) -> list[float | None]:
        """The scores on which the frontier compares members: rows, objectives' means, or both."""
        rows = (
            []
            if self._frontier_type == "objective"
            else [row_score.score for row_score in row_scores]
        )
        if self._frontier_type == "instance":
            return rows
        lowest = self._lowest_objectives
        for row_score in row_scores:
            for name, value in row_score.objectives.items():
                lowest[name] = min(value, lowest.get(name, value))
        # A row without the objective counts as the worst seen, so that failing never helps.
        return rows + [
            statistics.fmean(row_score.objectives.get(name, low) for row_score in row_scores)
            for name, low in lowest.items()
        ]

    async def _track_outputs(self, candidate: Candidate) -> None:
        search, best = self._search, self._best_outputs
        for outcome in await search.evaluate(candidate, search.validation, "outputs"):  # all cached
            previous = best.get(outcome.row.id)
            if outcome.score is not None and (not previous or outcome.score > previous["score"]):
                best[outcome.row.id] = {
                    "candidate": candidate.id,
                    "score": outcome.score,
                    "output": outcome.output,
                }
        search.details["best_outputs"] = [best.get(row.id) for row in search.validation]


class Frontier:
    """The Pareto frontier: the candidates that have the best score on at least one row.

    The rows that a candidate wins, ties included, are stored as a bit set.
    """

    def __init__(self, mean: Callable[[Candidate], float]) -> None:
        self._mean = mean
        self._best: list[float] = []
        self._wins: dict[Candidate, int] = {}
        self._means: dict[Candidate, float] = {}
        self._weights: dict[Candidate, int] | None = None

    def add(self, candidate: Candidate, scores: Sequence[float | None]) -> None:
        self._best += [-math.inf] * (len(scores) - len(self._best))
        won = improved = 0
        for index, score in enumerate(scores):
            if score is not None and score >= self._best[index]:
                won |= 1 << index
                if score > self._best[index]:
                    self._best[index] = score
                    improved |= 1 << index
        if improved:
            self._wins = {c: rows & ~improved for c, rows in self._wins.items() if rows & ~improved}
        if won:
            self._wins[candidate], self._means[candidate] = won, self._mean(candidate)
            self._weights = None

    def weights(self) -> dict[Candidate, int]:
        """How many rows each candidate wins. Dominated candidates are left out.

        A candidate is dominated if others win all of its rows. The lowest means are removed first.
        """
        if self._weights is None:
            self._weights = self.weights_among(self._wins)
        return self._weights

    def weights_among(self, candidates: Collection[Candidate]) -> dict[Candidate, int]:
        """As `weights`, with only these candidates to choose from."""
        winners = [each for each in self._wins if each in candidates]
        weakest_first = sorted(winners, key=self._means.__getitem__)
        won_by_stronger = [0]
        for candidate in reversed(weakest_first):
            won_by_stronger.append(won_by_stronger[-1] | self._wins[candidate])
        won_by_stronger.pop()
        weights, won_by_kept = {}, 0
        for candidate in weakest_first:
            rows = self._wins[candidate]
            if rows & ~(won_by_kept | won_by_stronger.pop()):
                weights[candidate] = rows.bit_count()
                won_by_kept |= rows
        return weights
