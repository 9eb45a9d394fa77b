"""The GEPA loop."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from itertools import cycle, islice
from typing import TYPE_CHECKING

from textopt_core.engine.reflection.reflections import Edit, Revision
from textopt_core.engine.search.search import Search
from textopt_core.measurement.statistics import sign_flip_p
from textopt_core.optimizers.demos import DemoSet, blocks_of, new_demos, warn_of_empty_harvest
from textopt_core.optimizers.gepa.merge import Merger
from textopt_core.optimizers.gepa.population import Population
from textopt_core.optimizers.settings import fitted, reached_cap, reflections_left
from textopt_core.protocols.records import Candidate, Outcome, Row

if TYPE_CHECKING:
    from textopt_core.optimizers.gepa.optimizer import GepaOptimizer

_MINIBATCH = 3


class Evolution:
    """The state of one run."""

    def __init__(self, settings: GepaOptimizer, search: Search) -> None:
        self._settings, self._search = settings, search
        spare = self._spare() // (2 * settings.proposals_per_iteration)
        size = fitted(settings.minibatch_size, _MINIBATCH, len(search.training), spare)
        self._size = max(size, settings.least_minibatch)
        self._batches = iter(settings.batch_sampler(search.training, self._size, search.rng))
        self._framings = cycle(settings.reflection_strategies)
        self._population = Population(settings, search)
        self._merger = Merger(search, self._population)
        self._turn: Counter[Candidate] = Counter()
        self._rejected: dict[str, deque[str]] = defaultdict(
            lambda: deque(maxlen=settings.rejected_proposal_memory)
        )
        self._flawless: dict[Candidate, set[str]] = defaultdict(set)
        # Parents that are known to have no failure left to learn from.
        self._exhausted: set[Candidate] = set()
        self._distinct_rows = len({row.id for row in search.training})
        self._harvested = False

    async def run(self) -> str | None:
        if not self._editable():
            return "nothing_to_change"
        try:
            return await self._evolve()
        finally:
            if self._settings.propose_demos and not self._harvested:
                warn_of_empty_harvest(self._search)

    async def _evolve(self) -> str | None:
        settings, search, population = self._settings, self._search, self._population
        await population.add(search.seed)
        merge_is_due = False
        while search.next_step(2 * self._size + len(search.validation)):
            frontier = population.leaders()
            if self._exhausted.issuperset(frontier):
                return "no_failures"
            if merge_is_due and (merged := await self._merger.merge(frontier)):
                children, merge_is_due = [merged], False
            elif jobs := self._draw():
                children = await self._mutate(jobs)
                merge_is_due = bool(children) and self._may_merge()
            else:
                return "no_more_batches"
            if children:
                await population.add(*children)
            for child in children:
                self._merger.add(child)
            cap = settings.max_reflection_calls
            if reason := reached_cap(search, cap, max_iterations=settings.max_iterations):
                return reason
        return None

    def _spare(self) -> int:
        """The rollouts that are left, with one sweep set aside."""
        return self._search.remaining() - len(self._search.validation)

    def _editable(self) -> list[str]:
        search = self._search
        instructions = search.instructions if search.outline.can_reflect else []
        return instructions + (search.demo_components if self._settings.propose_demos else [])

    def _may_merge(self) -> bool:
        return (
            self._settings.merge
            and len(self._editable()) > 1
            and self._merger.invocations < self._settings.max_merges
        )

    def _draw(self) -> list[tuple[Candidate, Sequence[Row]]]:
        """A parent and a minibatch for each proposal that the caps leave room for."""
        settings = self._settings
        count = min(
            settings.proposals_per_iteration,
            max(1, self._spare() // (2 * self._size)),
            reflections_left(self._search, settings.max_reflection_calls),
        )
        parents = [self._population.draw_parent(self._exhausted) for _ in range(count)]
        return list(zip(parents, self._batches, strict=False))

    async def _mutate(self, jobs: Sequence[tuple[Candidate, Sequence[Row]]]) -> list[Candidate]:
        """The children to validate: those that pass on the minibatch they were written from."""
        search = self._search
        calls, plans = reflections_left(search, self._settings.max_reflection_calls), []
        for (parent, _), before in zip(jobs, await search.evaluate_each(jobs), strict=True):
            if self._has_lessons(parent, before) and (edit := self._edit(parent, before, calls)):
                calls -= len(edit.revisions)
                plans.append((edit, before))
        if not plans:
            return []
        children = await search.edit(*(edit for edit, _ in plans))
        born = [(child, *plan) for child, plan in zip(children, plans, strict=True) if child]
        screens = [(child, [outcome.row for outcome in before]) for child, _, before in born]
        gains = {}
        for (child, edit, before), after in zip(
            born, await search.evaluate_each(screens), strict=True
        ):
            if objection := self._objection(after, before):
                search.reject(child, objection)
                for revision in edit.revisions:
                    self._rejected[revision.component].append(child.texts[revision.component])
            else:
                self._turn[child] = self._turn[edit.parent]
                gains[child] = statistics.fmean(search.scale.differences(after, before) or [0])
        return self._select(sorted(gains, key=gains.__getitem__, reverse=True))

    def _has_lessons(self, parent: Candidate, outcomes: list[Outcome]) -> bool:
        if not self._settings.skip_perfect_score:
            return True
        is_perfect = self._search.scale.is_perfect
        nothing_to_learn = [o.row.id for o in outcomes if o.status == "lost" or is_perfect(o)]
        self._flawless[parent].update(nothing_to_learn)
        if len(self._flawless[parent]) >= self._distinct_rows:
            self._exhausted.add(parent)
        return len(nothing_to_learn) < len(outcomes)

    def _edit(self, parent: Candidate, outcomes: list[Outcome], calls: int) -> Edit | None:
        """What to change, among the components that these rollouts say something about."""
        settings, search = self._settings, self._search
        blocks = self._with_new_demos(parent, outcomes) if settings.propose_demos else {}
        evidence = search.task.adapter.evidence
        usable = [
            name
            for name in self._editable()
            if name in blocks
            or (name in search.instructions and any(evidence(name, each) for each in outcomes))
        ]
        names = self._components(parent, outcomes, usable) if usable else []
        changes = {name: blocks[name] for name in names if name in blocks}
        if not (texts := list(islice((name for name in names if name not in blocks), calls))):
            return Edit(parent, changes=changes, source="demos") if changes else None
        builder = next(self._framings)
        revisions = [
            Revision(
                parent,
                name,
                sorted(outcomes, key=search.scale.rank_value),
                builder,
                tuple(self._rejected[name]),
                settings.max_records,
                settings.max_characters,
            )
            for name in texts
        ]
        return Edit(parent, revisions, changes)

    def _with_new_demos(self, parent: Candidate, outcomes: list[Outcome]) -> DemoSet:
        most, blocks = self._settings.max_demos, blocks_of(self._search, parent)
        found = new_demos(self._search, parent, outcomes, self._settings.demo_min_score)
        self._harvested |= bool(found)
        return {name: (blocks[name] + new[:most])[-most:] for name, new in found.items()}

    def _components(
        self, parent: Candidate, outcomes: list[Outcome], usable: list[str]
    ) -> list[str]:
        selector = self._settings.component_selector
        if callable(selector):
            chosen = selector(parent, outcomes, usable)
            if isinstance(chosen, str) or not set(chosen) <= set(self._editable()):
                raise ValueError(
                    f"component_selector must return some of {usable}, not {chosen!r}."
                )
            return [name for name in usable if name in chosen]
        if selector == "all":
            return usable
        names = self._editable()
        while True:
            name = names[self._turn[parent] % len(names)]
            self._turn[parent] += 1
            if name in usable:
                return [name]

    def _objection(self, after: list[Outcome], before: list[Outcome]) -> str | None:
        rule, scale = self._settings.acceptance, self._search.scale
        if callable(rule):
            is_accepted = rule(scale.differences(after, before))
            return None if is_accepted else "the acceptance rule refused it"
        if not scale.beats(after, before):
            return "it did not beat its parent on the minibatch"
        is_tested = rule == "paired_permutation"
        if is_tested and sign_flip_p(scale.differences(after, before)) > self._settings.alpha:
            return "its lead on the minibatch could be noise"
        return None

    def _select(self, best_first: list[Candidate]) -> list[Candidate]:
        search, selection = self._search, self._settings.proposal_selection
        if len(best_first) < 2:
            return best_first
        wanted = len(best_first) if selection == "all" else 1 if selection == "best" else selection
        count = min(wanted, max(1, search.remaining() // len(search.validation)))
        for child in best_first[count:]:
            search.reject(child, "other proposals of its step gained more")
        return best_first[:count]
