"""A search over sets of few-shot examples that calls no model to write text."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator
from dataclasses import dataclass

from textopt_core.engine.search.optimizer import Optimizer
from textopt_core.engine.search.search import Search
from textopt_core.engine.task.plan import Outline
from textopt_core.optimizers import demos
from textopt_core.optimizers.settings import require_values
from textopt_core.utils.options import require_at_least

_MAX_DEMOS = 4
# A harvest gives up after this many rows for each demo wanted, or a sweep's worth if that is more.
_ROWS_A_DEMO = 25


@dataclass(frozen=True, kw_only=True)
class BootstrapSearchOptimizer(Optimizer):
    """Validates no demos, then labelled ones, then sets harvested from the seed's good rollouts.

    Where rows have answers, every other random set is filled up with labelled demos, since a weak
    seed gets only the easy classes right.

    Attributes:
        candidates: How many random sets to try after the fixed ones.
        max_demos: The most harvested demos in a set. By default 4.
        max_labeled_demos: The most demos in a set that has labelled ones. By default `max_demos`
            if that is given, else two a class, from 8 to 24.
        demo_min_score: The least score of a harvested demo. By default, above the scale's middle.
        stop_at_score: End as soon as a candidate's validation score reaches this.
    """

    candidates: int = 16
    max_demos: int | None = None
    max_labeled_demos: int | None = None
    demo_min_score: float | None = None
    stop_at_score: float | None = None

    caps = ("stop_at_score",)

    def __post_init__(self) -> None:
        require_values(self)
        require_at_least(
            0,
            candidates=self.candidates,
            max_demos=self.max_demos,
            max_labeled_demos=self.max_labeled_demos,
        )
        require_at_least(
            -math.inf, demo_min_score=self.demo_min_score, stop_at_score=self.stop_at_score
        )

    def least_budget(self, outline: Outline) -> int:
        outline.require_demos(self)
        return 2 * outline.validation_rows + 1

    async def search(self, search: Search) -> str | None:
        if not search.demo_components:
            return "nothing_to_change"
        empty: demos.DemoSet = {name: [] for name in search.demo_components}
        async for source, chosen in self._sets(search):
            is_new = not search.find(search.seed, empty | chosen)
            if is_new and (child := search.derive([search.seed], empty | chosen, source)):
                search.note(child, demos=max(map(len, chosen.values()), default=0))
                await search.validate(child)
            best = search.scale.mean_rank_value(search.marks(search.best))
            if self.stop_at_score is not None and best >= self.stop_at_score:
                return "stop_at_score"
        return None

    async def _sets(self, search: Search) -> AsyncIterator[tuple[str, demos.DemoSet]]:
        sweep, rng = len(search.validation), search.rng
        groups = demos.by_label(search, search.training)
        most = _MAX_DEMOS if self.max_demos is None else self.max_demos
        limits = (self.max_labeled_demos, self.max_demos, demos.labelled_count(groups))
        most_labelled = next(limit for limit in limits if limit is not None) if groups else 0

        async def labelled() -> demos.DemoSet:
            rows = demos.balanced_rows(search, groups, most_labelled)
            return await demos.labelled_set(search, search.seed, rows)

        yield "zero_shot", {}
        if most_labelled and search.next_step(sweep):
            yield "labels", await labelled()
        for number in range(self.candidates + 1):
            if not search.next_step(sweep + 1):
                return
            rows = rng.sample(search.training, len(search.training)) if number else search.training
            count = rng.randint(1, most) if number and most else most
            rows = rows[: min(search.remaining() - sweep, max(sweep, _ROWS_A_DEMO * count))]
            chosen = await demos.harvest(search, search.seed, rows, count, self.demo_min_score)
            if count and not chosen:
                demos.warn_of_empty_harvest(search)
            if most_labelled and (number % 2 or not chosen):
                for name, extra in (await labelled()).items():
                    own = chosen.get(name, [])
                    extra = [d for d in extra if all(d.origin != each.origin for each in own)]
                    chosen[name] = own + extra[: max(0, most_labelled - len(own))]
                yield "mixed", chosen
            else:
                yield "harvest", chosen
