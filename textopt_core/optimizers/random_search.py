"""Random search: paraphrases written without any feedback, as a baseline for other optimizers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from textopt_core.engine.reflection.prompts import frame
from textopt_core.engine.reflection.reflections import Revision
from textopt_core.engine.search.optimizer import Optimizer
from textopt_core.engine.search.search import Search
from textopt_core.engine.task.plan import Outline
from textopt_core.optimizers.settings import or_default, revise_in_rounds
from textopt_core.protocols.text_model import ReflectionRequest
from textopt_core.utils.options import PositiveInt, check_fields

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
    """Paraphrases one component of the best candidate each round, and validates every variant.

    Attributes:
        variants: Paraphrases in a round. By default 4, or fewer so that four rounds fit.
        max_rounds: The most rounds.
        max_reflection_calls: The most paraphrases.
    """

    variants: PositiveInt | None = None
    max_rounds: PositiveInt | None = None
    max_reflection_calls: PositiveInt | None = None

    caps = ("max_rounds", "max_reflection_calls")

    def __post_init__(self) -> None:
        check_fields(self)

    def least_budget(self, outline: Outline) -> int:
        outline.require_reflection(self)
        return (1 + (self.variants or 1)) * outline.validation_rows

    async def search(self, search: Search) -> str | None:
        if not search.instructions:
            return "nothing_to_change"

        async def run_round(name: str, count: int) -> None:
            builders = [
                partial(_prompt, search.reflections_used + number, search.rng.choice(_STYLES))
                for number in range(1, count + 1)
            ]
            children = await search.propose(
                *(Revision(search.best, name, builder=b, source="paraphrase") for b in builders)
            )
            await search.validate_affordable(*filter(None, children))

        cost = len(search.validation)
        return await revise_in_rounds(
            search,
            run_round,
            proposals=or_default(self.variants, _VARIANTS, search.remaining() // (_ROUNDS * cost)),
            cost=cost,
            max_rounds=self.max_rounds,
            max_reflection_calls=self.max_reflection_calls,
        )


def _prompt(number: int, style: str, request: ReflectionRequest) -> str:
    # The number keeps a model at temperature 0, or behind a cache, from giving one answer to all.
    task = f"Write paraphrase {number} of it: keep its meaning, and put it {style}."
    return frame(replace(request, seed_text=""), task)
