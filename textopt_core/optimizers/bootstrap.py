"""Bootstrapped few-shot examples with random search, as in DSPy. It needs no reflection model."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import dataclass

from textopt_core.engine.search.optimizer import Optimizer
from textopt_core.engine.search.search import Search
from textopt_core.engine.task.plan import Outline
from textopt_core.optimizers import demos
from textopt_core.optimizers.settings import ScoreThreshold
from textopt_core.utils.options import NonNegativeInt, check_fields

_MAX_DEMOS = 4
# A harvest runs at most this many rows per demo, or as many as the validation set has if more.
_ROWS_PER_DEMO = 25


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
        demo_min_score: The lowest score of a harvested demo. By default, any in the upper half.
        stop_at_score: End as soon as a candidate's validation score reaches this.
    """

    candidates: NonNegativeInt = 16
    max_demos: NonNegativeInt | None = None
    max_labeled_demos: NonNegativeInt | None = None
    demo_min_score: ScoreThreshold | None = None
    stop_at_score: ScoreThreshold | None = None

    caps = ("stop_at_score",)

    def __post_init__(self) -> None:
        check_fields(self)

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
        validation_cost, rng = len(search.validation), search.rng
        groups = demos.by_label(search, search.training)
        max_harvested = _MAX_DEMOS if self.max_demos is None else self.max_demos
        limits = (self.max_labeled_demos, self.max_demos, demos.labelled_count(groups))
        max_labelled = next(limit for limit in limits if limit is not None) if groups else 0

        async def labelled() -> demos.DemoSet:
            rows = demos.balanced_rows(search, groups, max_labelled)
            return await demos.labelled_set(search, search.seed, rows)

        yield "zero_shot", {}
        if max_labelled and search.next_step(validation_cost):
            yield "labels", await labelled()
        for number in range(self.candidates + 1):
            if not search.next_step(validation_cost + 1):
                return
            rows = rng.sample(search.training, len(search.training)) if number else search.training
            count = rng.randint(1, max_harvested) if number and max_harvested else max_harvested
            max_rows = max(validation_cost, _ROWS_PER_DEMO * count)
            rows = rows[: min(search.remaining() - validation_cost, max_rows)]
            chosen = await demos.harvest(search, search.seed, rows, count, self.demo_min_score)
            if count and not chosen:
                demos.warn_of_empty_harvest(search)
            if max_labelled and (number % 2 or not chosen):
                for name, extra in (await labelled()).items():
                    own = chosen.get(name, [])
                    extra = [d for d in extra if all(d.origin != each.origin for each in own)]
                    chosen[name] = own + extra[: max(0, max_labelled - len(own))]
                yield "mixed", chosen
            else:
                yield "harvest", chosen
