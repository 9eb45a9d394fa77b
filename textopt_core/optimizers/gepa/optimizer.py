"""GEPA's settings (Agrawal et al., 2025, arXiv:2507.19457)."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from textopt_core.engine.reflection.prompts import MAX_EVIDENCE, build_reflection_prompt
from textopt_core.engine.search.optimizer import Optimizer
from textopt_core.engine.search.search import Search
from textopt_core.engine.task.plan import Outline
from textopt_core.errors import SetupError
from textopt_core.optimizers.gepa.evolution import Evolution
from textopt_core.optimizers.gepa.validation import ValidationPolicy
from textopt_core.optimizers.sampling import minibatches
from textopt_core.optimizers.settings import require_list, require_one_of, require_values
from textopt_core.protocols.records import Candidate, Outcome, Row
from textopt_core.protocols.text_model import PromptBuilder
from textopt_core.utils.options import require_at_least

FrontierType: TypeAlias = Literal["instance", "objective", "hybrid"]
SelectorName: TypeAlias = Literal["pareto", "current_best", "epsilon_greedy", "top_k_pareto"]
ComponentsName: TypeAlias = Literal["round_robin", "all"]
AcceptanceName: TypeAlias = Literal["improvement", "paired_permutation"]
PolicyName: TypeAlias = Literal["full", "subsampled", "lower_bound"]

CandidateSelector: TypeAlias = Callable[
    [Mapping[Candidate, float], Mapping[Candidate, int], random.Random], Candidate
]
ComponentSelector: TypeAlias = Callable[
    [Candidate, Sequence[Outcome], Sequence[str]], Sequence[str]
]
BatchSampler: TypeAlias = Callable[[Sequence[Row], int, random.Random], Iterable[Sequence[Row]]]


@dataclass(frozen=True, kw_only=True)
class GepaOptimizer(Optimizer):
    """Reflects on a minibatch, screens the child on it, and validates every child that improves.

    Most of its budget goes on those sweeps. The result has `pareto_frontier`: the ids of the
    candidates that ended on the frontier.

    Attributes:
        minibatch_size: Training rows for each reflection. By default 3; fewer if that must be, and
            more if `alpha` needs it.
        batch_sampler: `(rows, size, rng)` yields the minibatches.
        max_iterations: The most steps.
        max_reflection_calls: The most reflections.
        max_records: The most rollouts that one reflection sees.
        max_characters: The most characters of evidence that one reflection sees.
        reflection_strategies: Prompt builders, taken in turn.
        rejected_proposal_memory: How many of a component's rejected revisions reflection sees.
        skip_perfect_score: Whether to pass over a minibatch on which the parent is perfect.
        frontier_type: Whether candidates compete for each row, each objective's mean, or both.
        candidate_selector: Picks each parent. A function gets each candidate's mean score, the
            wins of those on the frontier, and the rng.
        epsilon: How often "epsilon_greedy" takes a random candidate.
        top_k: To how many of the best candidates "top_k_pareto" keeps.
        component_selector: Picks what to revise. A function gets the parent, its outcomes on the
            minibatch and the names that it may return.
        acceptance: Judges a child on the minibatch. A function gets its gain on each row.
        alpha: The highest p-value that "paired_permutation" accepts.
        proposals_per_iteration: Children written at once, each with its own parent and minibatch.
        proposal_selection: Which accepted children of a step are validated: "all", "best", or
            the best so many.
        val_evaluation_policy: "subsampled" sweeps only the children that keep up with the leader
            on a fixed sample. "lower_bound" picks the winner by its mean less its standard error.
            A `ValidationPolicy` gives your own rule for either.
        val_sample_size: The rows in that sample. By default half.
        lower_bound_z: How many standard errors to subtract.
        merge: Whether to join lineages that improved different components.
        max_merges: The most merges to try.
        propose_demos: Whether demo components take turns too, gaining a minibatch's good rollouts.
        max_demos: The most demos in such a component. The oldest make room.
        demo_min_score: The least score of a demo. By default, above the scale's middle.
        track_best_outputs: Whether the result has `best_outputs`, one for each validation row.
    """

    minibatch_size: int | None = None
    batch_sampler: BatchSampler = minibatches
    max_iterations: int | None = None
    max_reflection_calls: int | None = None
    max_records: int | None = None
    max_characters: int = MAX_EVIDENCE
    reflection_strategies: Sequence[PromptBuilder] = (build_reflection_prompt,)
    rejected_proposal_memory: int = 3
    skip_perfect_score: bool = True
    frontier_type: FrontierType = "instance"
    candidate_selector: SelectorName | CandidateSelector = "pareto"
    epsilon: float = 0.1
    top_k: int = 5
    component_selector: ComponentsName | ComponentSelector = "round_robin"
    acceptance: AcceptanceName | Callable[[Sequence[float]], bool] = "improvement"
    alpha: float = 0.2
    proposals_per_iteration: int = 1
    proposal_selection: Literal["all", "best"] | int = "all"
    val_evaluation_policy: PolicyName | ValidationPolicy = "full"
    val_sample_size: int | None = None
    lower_bound_z: float = 1.0
    merge: bool = True
    max_merges: int = 5
    propose_demos: bool = False
    max_demos: int = 4
    demo_min_score: float | None = None
    track_best_outputs: bool = False

    caps = ("max_iterations", "max_reflection_calls")

    def __post_init__(self) -> None:
        require_values(self)
        require_at_least(
            1,
            minibatch_size=self.minibatch_size,
            max_iterations=self.max_iterations,
            max_reflection_calls=self.max_reflection_calls,
            max_records=self.max_records,
            max_characters=self.max_characters,
            top_k=self.top_k,
            proposals_per_iteration=self.proposals_per_iteration,
            val_sample_size=self.val_sample_size,
        )
        require_at_least(
            0,
            max_merges=self.max_merges,
            rejected_proposal_memory=self.rejected_proposal_memory,
            max_demos=self.max_demos,
        )
        require_at_least(
            0.0, epsilon=self.epsilon, alpha=self.alpha, lower_bound_z=self.lower_bound_z
        )
        require_at_least(-math.inf, demo_min_score=self.demo_min_score)
        self._check_strategies()
        if self.epsilon > 1:
            raise SetupError(f"epsilon must be from 0 to 1, not {self.epsilon!r}.")
        if not 0 < self.alpha < 1:
            raise SetupError(f"alpha must be above 0 and below 1, not {self.alpha!r}.")
        if self.minibatch_size and self.minibatch_size < self.least_minibatch:
            raise SetupError(
                f"minibatch_size={self.minibatch_size} is too small for a child to be accepted: "
                f"use at least {self.least_minibatch}. A test on n rows gives no p-value under "
                "2^-n, which alpha must allow, and a demo cannot help the row that it came from."
            )
        if self.propose_demos and not self.max_demos:
            raise SetupError("propose_demos could add nothing with max_demos=0.")

    def _check_strategies(self) -> None:
        require_one_of("frontier_type", self.frontier_type, get_args(FrontierType))
        policy = self.val_evaluation_policy
        if not isinstance(policy, ValidationPolicy) and policy not in get_args(PolicyName):
            raise SetupError(
                f"val_evaluation_policy must be one of {get_args(PolicyName)} or a "
                f"textopt.ValidationPolicy, not {policy!r}."
            )
        for name, names in (
            ("candidate_selector", SelectorName),
            ("component_selector", ComponentsName),
            ("acceptance", AcceptanceName),
        ):
            require_one_of(name, getattr(self, name), get_args(names), or_function=True)
        if isinstance(self.proposal_selection, int):
            require_at_least(1, proposal_selection=self.proposal_selection)
        else:
            require_one_of("proposal_selection", self.proposal_selection, ("all", "best"))
        require_list("reflection_strategies", self.reflection_strategies, Callable)  # type: ignore[arg-type]
        if not callable(self.batch_sampler):
            raise SetupError(f"batch_sampler must be a function, not {self.batch_sampler!r}.")
        if self.val_sample_size and policy != "subsampled":
            raise SetupError('val_sample_size needs val_evaluation_policy="subsampled".')

    @property
    def least_minibatch(self) -> int:
        """The fewest rows on which a child can be accepted. A row never sees its own demo."""
        tested = math.ceil(-math.log2(self.alpha)) if self.acceptance == "paired_permutation" else 1
        return tested + self.propose_demos

    def least_budget(self, outline: Outline) -> int:
        if self.propose_demos:
            outline.require_demos(self)
        else:
            outline.require_reflection(self)
        outline.require_rows("training", minibatch_size=self.minibatch_size)
        outline.require_rows("validation", val_sample_size=self.val_sample_size)
        if self.least_minibatch > outline.training_rows:
            raise SetupError(
                f"Nothing could be accepted on {outline.training_rows} training row(s): these "
                f"settings need a minibatch of {self.least_minibatch}."
            )
        size = self.minibatch_size or self.least_minibatch
        return 2 * outline.validation_rows + 2 * size * self.proposals_per_iteration

    async def search(self, search: Search) -> str | None:
        return await Evolution(self, search).run()
