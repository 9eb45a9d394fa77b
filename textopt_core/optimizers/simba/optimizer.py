"""SIMBA's settings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from textopt_core.engine.search.optimizer import Optimizer
from textopt_core.engine.search.search import Search
from textopt_core.engine.task.plan import Outline
from textopt_core.errors import SetupError
from textopt_core.optimizers.settings import require_list, require_one_of, require_values
from textopt_core.optimizers.simba.ascent import Ascent, runs_a_row
from textopt_core.utils.options import require_at_least

Strategy: TypeAlias = Literal["append_demo", "append_rule"]


@dataclass(frozen=True, kw_only=True)
class SimbaOptimizer(Optimizer):
    """Runs several candidates on a minibatch, and adds to them where their scores differ most.

    Only some of the steps' winners are validated. The result has them as `finalists`.

    Attributes:
        minibatch_size: Training rows in a step. By default 16, or fewer so that four steps fit.
        candidates: The runs of each row and the children in a step, and the sweeps reserved for
            finalists. By default 4, or fewer if that must be.
        strategies: "append_demo", "append_rule" or both. By default, those that the task allows.
        max_demos: The most demos in a component. The nearer it is, the more are dropped.
        demo_min_score: The least score of a demo. By default, above the scale's middle.
        sampling_temperature: How evenly the candidates to run are drawn, as a share of the scale.
        candidate_temperature: The same for the parents.
        patience: End after this many steps in a row with no new best minibatch score.
        max_steps: The most steps.
        max_reflection_calls: The most reflections. A rule takes one for each instruction.
    """

    minibatch_size: int | None = None
    candidates: int | None = None
    strategies: Sequence[Strategy] | None = None
    max_demos: int = 4
    demo_min_score: float | None = None
    sampling_temperature: float = 0.2
    candidate_temperature: float = 0.2
    patience: int = 12
    max_steps: int | None = None
    max_reflection_calls: int | None = None

    caps = ("max_steps", "max_reflection_calls", "patience")

    def __post_init__(self) -> None:
        require_values(self)
        require_at_least(
            1,
            minibatch_size=self.minibatch_size,
            candidates=self.candidates,
            patience=self.patience,
            max_steps=self.max_steps,
            max_reflection_calls=self.max_reflection_calls,
        )
        require_at_least(0, max_demos=self.max_demos)
        require_at_least(-math.inf, demo_min_score=self.demo_min_score)
        require_at_least(
            1e-9,
            sampling_temperature=self.sampling_temperature,
            candidate_temperature=self.candidate_temperature,
        )
        if self.strategies is not None:
            require_list("strategies", self.strategies, str)
            for strategy in self.strategies:
                require_one_of("Each of strategies", strategy, get_args(Strategy))
            if "append_demo" in self.strategies and not self.max_demos:
                raise SetupError('"append_demo" could add nothing with max_demos=0.')

    def least_budget(self, outline: Outline) -> int:
        only_demos = self.max_demos and not outline.instructions
        needed = self.strategies or ["append_demo" if only_demos else "append_rule"]
        if "append_rule" in needed:
            outline.require_reflection(self)
        if "append_demo" in needed:
            outline.require_demos(self)
        outline.require_rows("training", minibatch_size=self.minibatch_size)
        step = runs_a_row(self.candidates or 1) * (self.minibatch_size or 1)
        return 2 * outline.validation_rows + step

    async def search(self, search: Search) -> str | None:
        return await Ascent(self, search).run()
