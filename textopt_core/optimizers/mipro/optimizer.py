"""The MIPRO loop (Opsahl-Ong et al., 2024, arXiv:2406.11695)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from textopt_core.engine.search.optimizer import Optimizer
from textopt_core.engine.search.search import Search
from textopt_core.engine.task.plan import Outline
from textopt_core.errors import SetupError
from textopt_core.measurement.figures import figure
from textopt_core.measurement.scale import RowScore
from textopt_core.optimizers.mipro.menus import TIPS, Menus
from textopt_core.optimizers.mipro.surrogate import Surrogate
from textopt_core.optimizers.settings import fitted, perfect_score, require_list, require_values
from textopt_core.protocols.demos import parse_demos
from textopt_core.protocols.records import Candidate
from textopt_core.utils.json_values import Json
from textopt_core.utils.options import require_at_least

_MINIBATCH, _SMALL_MINIBATCH, _TRIALS = 35, 4, 30
_MAX_FREE_TRIALS = 20


@dataclass(frozen=True, kw_only=True)
class MiproOptimizer(Optimizer):
    """Makes a menu for each component, then searches the combinations on validation minibatches.

    It reads no feedback. The result has `menu` and `observations`, one for each trial.

    Attributes:
        instructions_per_component: New texts for each instruction. By default 5, or fewer if the
            trials could not try them.
        component_options: Your own texts for the menus, by component.
        data_summary: Whether the model first describes the data, for the proposals to read.
        tips: Advice on style. Each proposal gets one.
        demo_sets: Sets for each demo component. By default 6, or fewer.
        max_demos: The most demos in a harvested set.
        max_labeled_demos: The most in a labelled set. By default two a class, from 8 to 24; none
            if `max_demos` is 0.
        demo_min_score: The least score of a harvested demo. By default, above the scale's middle.
        minibatch_size: Validation rows in a trial. By default 35, or fewer so that 30 trials fit.
        full_eval_interval: The trials between sweeps of the unswept combination that averages best.
        multivariate: Whether the surrogate models whole combinations, or each component alone.
        startup_trials: Random trials before the surrogate is used.
        max_trials: The most trials.
    """

    instructions_per_component: int | None = None
    component_options: Mapping[str, Sequence[str]] = field(default_factory=dict)
    data_summary: bool = True
    tips: Sequence[str] = TIPS
    demo_sets: int | None = None
    max_demos: int = 4
    max_labeled_demos: int | None = None
    demo_min_score: float | None = None
    minibatch_size: int | None = None
    full_eval_interval: int = 5
    multivariate: bool = True
    startup_trials: int = 10
    max_trials: int | None = None

    caps = ("max_trials",)

    def __post_init__(self) -> None:
        require_values(self)
        require_at_least(
            0,
            instructions_per_component=self.instructions_per_component,
            demo_sets=self.demo_sets,
            max_demos=self.max_demos,
            max_labeled_demos=self.max_labeled_demos,
            startup_trials=self.startup_trials,
        )
        require_at_least(
            1,
            minibatch_size=self.minibatch_size,
            full_eval_interval=self.full_eval_interval,
            max_trials=self.max_trials,
        )
        require_at_least(-math.inf, demo_min_score=self.demo_min_score)
        require_list("tips", self.tips, str)
        if not isinstance(self.component_options, Mapping):
            raise SetupError('component_options must map names to lists, like {"system": ["..."]}.')
        for name, texts in self.component_options.items():
            require_list(f"component_options[{name!r}]", texts, str)

    def least_budget(self, outline: Outline) -> int:
        written = self.instructions_per_component
        if written or (written is None and outline.instructions and not self.component_options):
            outline.require_reflection(self)
        elif not self.component_options:
            outline.require_demos(self)
            if self.demo_sets == 0 or not (self.max_demos or self.max_labeled_demos):
                raise SetupError("These settings leave MiproOptimizer nothing to put on a menu.")
        for name, texts in self.component_options.items():
            if name not in (editable := outline.instructions + outline.demo_components):
                known = ", ".join(map(repr, editable))
                raise SetupError(f"component_options names {name!r}, but only {known} may change.")
            for text in texts if name in outline.demo_components else ():
                parse_demos(text)
        outline.require_rows("validation", minibatch_size=self.minibatch_size)
        trials = max(1, written or 0, self.demo_sets or 0)
        return 2 * outline.validation_rows + trials * (self.minibatch_size or 1)

    async def search(self, search: Search) -> str | None:
        return await _Trials(self, search).run()


class _Trials:
    """The state of one run."""

    def __init__(self, settings: MiproOptimizer, search: Search) -> None:
        self._settings, self._search = settings, search
        self._menus = Menus(settings, search)
        self._unswept: dict[Candidate, list[RowScore]] = {}
        self._latest: dict[Candidate, Json] = {}
        self._observations: list[Json] = []
        search.details.update(menu=self._menus.options, observations=self._observations)

    async def run(self) -> str | None:
        settings, search = self._settings, self._search
        if reason := perfect_score(search):
            return reason
        sweep = len(search.validation)
        spare = search.remaining() - sweep
        room = max(_SMALL_MINIBATCH, spare // (settings.max_trials or _TRIALS))
        size = fitted(settings.minibatch_size, _MINIBATCH, sweep, room, spare)
        if not search.affords(size + sweep):
            return None
        trials = min(spare // size, settings.max_trials or spare)
        await self._menus.fill(trials, rollouts=min(spare - size, max(spare // 5, 4)))
        sizes = {name: len(menu) for name, menu in self._menus.options.items() if len(menu) > 1}
        if not sizes:
            return "no_new_proposals"
        self._surrogate = Surrogate(
            sizes,
            multivariate=settings.multivariate,
            startup=settings.startup_trials,
            seed=search.rng.getrandbits(32),
        )
        self._observe(search.seed, dict.fromkeys(sizes, 0))
        # Under a cap on dollars or time, the menus may have left less than was planned.
        size = fitted(settings.minibatch_size, size, search.remaining() - sweep)
        reason = await self._try_combinations(size)
        if not perfect_score(search):
            await self._sweep_best()
        return reason

    async def _try_combinations(self, size: int) -> str | None:
        settings, search = self._settings, self._search
        last_paid = 0
        while search.next_step(size + len(search.validation), proposes=False):
            used = search.rollouts_used
            await self._trial(size)
            if search.iteration % settings.full_eval_interval == 0:
                await self._sweep_best()
            if search.rollouts_used > used:
                last_paid = search.iteration
            if search.iteration == settings.max_trials:
                return "max_trials"
            if search.iteration - last_paid >= _MAX_FREE_TRIALS:
                return "converged"
            if reason := perfect_score(search):
                return reason
        return None

    async def _trial(self, size: int) -> None:
        search, choices = self._search, self._surrogate.ask()
        texts = {name: self._menus.options[name][place] for name, place in choices.items()}
        candidate = search.find(search.seed, texts) or search.derive([search.seed], texts, "trial")
        assert candidate, "each text on a menu has passed the checks"
        search.note(candidate, choices=choices)
        outcomes = await search.evaluate(candidate, search.rng.sample(search.validation, size))
        self._surrogate.tell(search.scale.mean_rank_value(outcomes))
        self._latest[candidate] = {
            "trial": search.iteration,
            "candidate": candidate.id,
            "choices": choices,
            "score": figure(outcomes, search.scale),
            "swept": False,
        }
        self._observations.append(self._latest[candidate])
        if not search.marks(candidate):
            self._unswept.setdefault(candidate, []).extend(map(RowScore.of, outcomes))

    async def _sweep_best(self) -> None:
        search, unswept = self._search, self._unswept
        if unswept:
            best = max(unswept, key=lambda each: search.scale.mean_rank_value(unswept[each]))
            await search.validate(best)
            del unswept[best]
            self._latest[best]["swept"] = True
            self._observe(best, self._latest[best]["choices"])

    def _observe(self, swept: Candidate, choices: dict[str, int]) -> None:
        self._surrogate.observe(
            choices, self._search.scale.mean_rank_value(self._search.marks(swept))
        )
