"""The SIMBA loop."""

from __future__ import annotations

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from textopt_core.engine.calls.rollouts import Trial
from textopt_core.engine.reflection.prompts import frame, runs_section
from textopt_core.engine.reflection.reflections import Edit, Revision
from textopt_core.engine.search.search import Search
from textopt_core.measurement.scale import RowScore
from textopt_core.optimizers.demos import DemoSet, blocks_of, new_demos, warn_of_empty_harvest
from textopt_core.optimizers.sampling import minibatches
from textopt_core.optimizers.settings import fitted, perfect_score, reached_cap, reflections_left
from textopt_core.optimizers.simba.finalists import Finalists
from textopt_core.protocols.records import Candidate, Outcome, Row
from textopt_core.protocols.text_model import ReflectionRequest

if TYPE_CHECKING:
    from textopt_core.optimizers.simba.optimizer import SimbaOptimizer

_MINIBATCH, _CANDIDATES, _STEPS = 16, 4, 4


class Ascent:
    """The state of one run."""

    def __init__(self, settings: SimbaOptimizer, search: Search) -> None:
        self._settings, self._search = settings, search
        left, sweep = search.remaining(), len(search.validation)
        self._width = fitted(
            settings.candidates,
            _CANDIDATES,
            left // (_STEPS * sweep),
            (left - sweep) // (2 * (settings.minibatch_size or 1)),
        )
        room = (left - self._width * sweep) // (_STEPS * runs_a_row(self._width))
        self._size = fitted(settings.minibatch_size, _MINIBATCH, len(search.training), room)
        possible = {
            "append_demo": search.demo_components and settings.max_demos,
            "append_rule": search.instructions,
        }
        self._strategies = [name for name in settings.strategies or possible if possible[name]]
        self._marks: dict[Candidate, list[RowScore]] = defaultdict(list)
        self._finalists = Finalists(search, self._width)
        self._harvested = False

    async def run(self) -> str | None:
        search = self._search
        if not self._strategies:
            return "nothing_to_change"
        reason = perfect_score(search) or await self._climb()
        if "append_demo" in self._strategies and self._marks and not self._harvested:
            warn_of_empty_harvest(search)
        await self._finalists.finish()
        return reason

    async def _climb(self) -> str | None:
        settings, search = self._settings, self._search
        batches = minibatches(search.training, self._size, search.rng)
        cost = rollouts = runs_a_row(self._width) * self._size
        record, record_step = -math.inf, 0
        while search.next_step(cost + self._finalists.reserve()):
            left = search.remaining()
            winner = await self._step(next(batches))
            # Under a cap on dollars or time, a step's reflections use up rollouts too.
            cost = max(rollouts, left - search.remaining())
            if winner:
                if (score := self._rank(winner)) > record:
                    record, record_step = score, search.iteration
                await self._finalists.add(winner)
            if reason := reached_cap(
                search, settings.max_reflection_calls, max_steps=settings.max_steps
            ):
                return reason
            if search.iteration - record_step >= settings.patience:
                return "no_improvement"
        return None

    async def _step(self, rows: Sequence[Row]) -> Candidate | None:
        """Make children from this minibatch, and return the one that does best on it."""
        search, edits = self._search, list[Edit]()
        calls = reflections_left(search, self._settings.max_reflection_calls)
        for runs in await self._contrasts(rows):
            if len(edits) < self._width and (edit := self._mutation(runs, calls)):
                edits.append(edit)
                calls -= len(edit.revisions)
        children = list(filter(None, await search.edit(*edits)))
        results = await search.evaluate_each([(child, rows) for child in children])
        for child, outcomes in zip(children, results, strict=True):
            self._marks[child] += map(RowScore.of, outcomes)
        return max(children, key=self._rank, default=None)

    async def _contrasts(self, rows: Sequence[Row]) -> list[list[Outcome]]:
        """Each row's runs, best first. The rows whose runs differ most come first."""
        search, rank_value = self._search, self._search.scale.rank_value
        drawn: Counter[Candidate] = Counter()
        trials = []
        for _ in range(max(2, self._width)):
            candidate = self._draw(self._settings.sampling_temperature)
            trials += [Trial(candidate, row, drawn[candidate]) for row in rows]
            drawn[candidate] += 1
        by_row = defaultdict(list)
        for trial, outcome in zip(trials, await search.run(trials), strict=True):
            self._marks[trial.candidate].append(RowScore.of(outcome))
            if outcome.status != "lost":
                by_row[trial.row].append(outcome)

        def promise(runs: list[Outcome]) -> tuple[float, bool, float]:
            # A row on which every run is perfect has the least to teach.
            imperfect = not search.scale.is_perfect(runs[-1])
            return rank_value(runs[0]) - rank_value(runs[-1]), imperfect, rank_value(runs[0])

        ranked = [sorted(runs, key=rank_value, reverse=True) for runs in by_row.values()]
        return sorted(ranked, key=promise, reverse=True)

    def _mutation(self, runs: list[Outcome], calls: int) -> Edit | None:
        """One of the strategies at random, or the other if this row does not allow it."""
        settings, search = self._settings, self._search
        parent = self._draw(settings.candidate_temperature)
        blocks = self._thinned(parent) if "append_demo" in self._strategies else {}
        found = new_demos(search, parent, runs[:1], settings.demo_min_score)
        self._harvested |= bool(found)
        pair = [runs[0], *runs[1:][-1:]]
        evidence = search.task.adapter.evidence
        names = [n for n in search.instructions if any(evidence(n, run) for run in pair)][:calls]
        for strategy in search.rng.sample(self._strategies, len(self._strategies)):
            if strategy == "append_demo" and found:
                blocks |= {n: (blocks[n] + new)[-settings.max_demos :] for n, new in found.items()}
                return Edit(parent, changes=blocks, source=strategy)
            if strategy == "append_rule" and names:
                revisions = [Revision(parent, name, pair, _prompt, append=True) for name in names]
                return Edit(parent, revisions, blocks, strategy)
        return None

    def _thinned(self, parent: Candidate) -> DemoSet:
        """The parent's demos less some, so that a growing block does not crowd out the rest."""
        rng, most = self._search.rng, self._settings.max_demos
        blocks = blocks_of(self._search, parent)
        count = max(map(len, blocks.values()))
        drops = max(_poisson(count / most, rng), count >= most)
        dropped = rng.sample(range(count), min(drops, count))
        return {
            name: [demo for index, demo in enumerate(block) if index not in dropped]
            for name, block in blocks.items()
        }

    def _rank(self, candidate: Candidate) -> float:
        return self._search.scale.mean_rank_value(self._marks[candidate])

    def _draw(self, temperature: float) -> Candidate:
        """The seed or one of the best candidates, by a softmax of their mean minibatch scores."""
        search = self._search
        if not self._marks:
            return search.seed
        ranks = {each: self._rank(each) for each in self._marks}
        best_first = sorted(ranks, key=ranks.__getitem__, reverse=True)
        others = [each for each in best_first if each is not search.seed]
        pool = [*others[: max(1, self._width - 1)], search.seed]
        unit = temperature * search.scale.span
        weights = [math.exp((ranks[each] - ranks[best_first[0]]) / unit) for each in pool]
        return search.rng.choices(pool, weights)[0]


def runs_a_row(candidates: int) -> int:
    """A contrast takes at least two runs, and each child takes one more."""
    return max(2, candidates) + candidates


def _poisson(mean: float, rng: random.Random) -> int:
    count, time = 0, rng.expovariate(1)
    while time < mean:
        count, time = count + 1, time + rng.expovariate(1)
    return count


def _prompt(request: ReflectionRequest) -> str:
    room = request.max_length and max(1, request.max_length - len(request.text) - 2)
    return frame(
        replace(request, variables=(), max_length=room),
        runs_section(request).replace("used it", "used it or an earlier version", 1),
        "The runs are of one input, and the better comes first. Work out what the better one did "
        "that the worse one did not. If they scored alike, work out what both should have done, "
        "or what made both right. Write brief advice, to be added at the end of the instruction, "
        "that says when and how to do that on similar inputs.",
        reply_with="the advice alone",
    )
