"""Paraphrases written with no sight of any score: the baseline that reflection has to beat."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from textopt_core.engine.reflection.prompts import frame
from textopt_core.engine.reflection.reflections import Revision
from textopt_core.engine.search.optimizer import Optimizer
from textopt_core.engine.search.search import Search
from textopt_core.engine.task.plan import Outline
from textopt_core.optimizers.settings import fitted, perfect_score, reached_cap, reflections_left
from textopt_core.protocols.text_model import ReflectionRequest
from textopt_core.utils.options import require_at_least

_VARIANTS = 4
_ROUNDS = 4
_STYLES = (
    "more briefly",
    "more explicitly",
    "as numbered steps",
    "in everyday words",
    "in formal words",
    "with its points in another order",
    "as a description of the model's role",
    "as a list of requirements",
)


@dataclass(frozen=True, kw_only=True)
class RandomSearchOptimizer(Optimizer):
    """Paraphrases one component of the leader each round, and validates every variant.

    Attributes:
        variants: Paraphrases in a round. By default 4, or fewer so that four rounds fit.
        max_rounds: The most rounds.
        max_reflection_calls: The most paraphrases.
    """

    variants: int | None = None
    max_rounds: int | None = None
    max_reflection_calls: int | None = None

    caps = ("max_rounds", "max_reflection_calls")

    def __post_init__(self) -> None:
        require_at_least(1, **vars(self))

    def least_budget(self, outline: Outline) -> int:
        outline.require_reflection(self)
        return (1 + (self.variants or 1)) * outline.validation_rows

    async def search(self, search: Search) -> str | None:
        if not search.instructions:
            return "nothing_to_change"
        sweep, cap = len(search.validation), self.max_reflection_calls
        width = fitted(self.variants, _VARIANTS, search.remaining() // (_ROUNDS * sweep))
        while not (
            reason := perfect_score(search) or reached_cap(search, cap, max_rounds=self.max_rounds)
        ):
            if not search.next_step(sweep):
                break
            name = search.instructions[(search.iteration - 1) % len(search.instructions)]
            count = min(width, search.remaining() // sweep, reflections_left(search, cap))
            builders = [
                partial(_prompt, search.reflections_used + number, search.rng.choice(_STYLES))
                for number in range(1, count + 1)
            ]
            children = await search.propose(
                *(Revision(search.best, name, builder=b, source="paraphrase") for b in builders)
            )
            await search.validate_affordable(*filter(None, children))
        return reason


def _prompt(number: int, style: str, request: ReflectionRequest) -> str:
    # The number keeps a model at temperature 0, or behind a cache, from giving one answer to all.
    wish = f"Write paraphrase {number} of it: keep its meaning, and put it {style}."
    return frame(replace(request, seed_text=""), wish)
