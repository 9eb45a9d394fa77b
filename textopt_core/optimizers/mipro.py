"""MIPRO (Opsahl-Ong et al., 2024, arXiv:2406.11695): a Bayesian search over texts and demos."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, TypeAlias

from annotated_types import MinLen

from textopt_core.engine.reflection.prompts import fenced, frame
from textopt_core.engine.reflection.reflections import Revision
from textopt_core.engine.reflection.replies import UnusableReply, proposed_text
from textopt_core.engine.search.optimizer import Optimizer
from textopt_core.engine.search.search import Search
from textopt_core.engine.task.plan import Outline
from textopt_core.errors import SetupError
from textopt_core.measurement.figures import figure
from textopt_core.measurement.scale import RowScore
from textopt_core.optimizers import demos
from textopt_core.optimizers.sampling import examples_section
from textopt_core.optimizers.settings import ScoreThreshold, or_default, perfect_score
from textopt_core.optimizers.tpe import Surrogate
from textopt_core.protocols.demos import Demo, parse_demos
from textopt_core.protocols.records import Candidate
from textopt_core.protocols.text_model import ReflectionRequest
from textopt_core.utils.json_values import Json
from textopt_core.utils.options import NonNegativeInt, PositiveInt, check_fields, check_values

_TIPS = (
    "Spell out the task and the exact form of the answer.",
    "Keep it short and direct.",
    "Give the model a role that suits the task.",
    "Describe how to tell the hard cases apart.",
    "Lay out the steps by which to reach the answer.",
    "Try an approach that the current text does not hint at.",
)
_INSTRUCTIONS, _DEMO_SETS = 5, 6
_SUMMARY_ROWS, _EXEMPLARS, _SUMMARY_CHARACTERS = 20, 3, 2_000
_MINIBATCH, _SMALL_MINIBATCH, _TRIALS = 35, 4, 30
# The search has converged when this many trials in a row were all answered from the cache.
_MAX_CACHED_TRIALS = 20

_Texts: TypeAlias = Annotated[Sequence[str], MinLen(1)]


@dataclass(frozen=True, kw_only=True)
class MiproOptimizer(Optimizer):
    """Makes a menu for each component, then searches the combinations on validation minibatches.

    A menu is a list of alternative texts. A tree-structured Parzen estimator (TPE) picks one text
    from each menu for every trial. It reads no feedback. The result has `menu` and `observations`,
    one for each trial.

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
        demo_min_score: The lowest score of a harvested demo. By default, any in the upper half.
        minibatch_size: Validation rows in a trial. By default 35, or fewer so that 30 trials fit.
        full_eval_interval: After this many trials, the combination with the best mean is validated.
        multivariate: Whether the TPE models whole combinations, or each component alone.
        startup_trials: Random trials before the TPE is used.
        max_trials: The most trials.
    """

    instructions_per_component: NonNegativeInt | None = None
    component_options: Mapping[str, Sequence[str]] = field(default_factory=dict)
    data_summary: bool = True
    tips: _Texts = _TIPS
    demo_sets: NonNegativeInt | None = None
    max_demos: NonNegativeInt = 4
    max_labeled_demos: NonNegativeInt | None = None
    demo_min_score: ScoreThreshold | None = None
    minibatch_size: PositiveInt | None = None
    full_eval_interval: PositiveInt = 5
    multivariate: bool = True
    startup_trials: NonNegativeInt = 10
    max_trials: PositiveInt | None = None

    caps = ("max_trials",)

    def __post_init__(self) -> None:
        check_fields(self, skip=["component_options"])
        if not isinstance(self.component_options, Mapping):
            raise SetupError('component_options must map names to lists, like {"system": ["..."]}.')
        for name, texts in self.component_options.items():
            check_values(_Texts, **{f"component_options[{name!r}]": texts})

    def least_budget(self, outline: Outline) -> int:
        written = self.instructions_per_component
        if written or (written is None and outline.instructions and not self.component_options):
            outline.require_reflection(self)
        elif not self.component_options:
            outline.require_demos(self)
            if self.demo_sets == 0 or not (self.max_demos or self.max_labeled_demos):
                raise SetupError("These settings leave MiproOptimizer nothing to put on a menu.")
        for name, texts in self.component_options.items():
            if name not in (editable := outline.editable):
                known = ", ".join(map(repr, editable))
                raise SetupError(f"component_options names {name!r}, but only {known} may change.")
            for text in texts if name in outline.demo_components else ():
                parse_demos(text)
        outline.require_rows("validation", minibatch_size=self.minibatch_size)
        trials = max(1, written or 0, self.demo_sets or 0)
        return 2 * outline.validation_rows + trials * (self.minibatch_size or 1)

    async def search(self, search: Search) -> str | None:
        return await _MiproRun(self, search).run()


class _MiproRun:
    """The state of one run."""

    def __init__(self, settings: MiproOptimizer, search: Search) -> None:
        self._settings, self._search = settings, search
        self._menus = _Menus(settings, search)
        self._unvalidated: dict[Candidate, list[RowScore]] = {}
        self._latest: dict[Candidate, Json] = {}
        self._observations: list[Json] = []
        search.details.update(menu=self._menus.options, observations=self._observations)

    async def run(self) -> str | None:
        settings, search = self._settings, self._search
        if reason := perfect_score(search):
            return reason
        validation_cost = len(search.validation)
        spare = search.remaining() - validation_cost
        limit = max(_SMALL_MINIBATCH, spare // (settings.max_trials or _TRIALS))
        size = or_default(settings.minibatch_size, _MINIBATCH, validation_cost, limit, spare)
        if not search.affords(size + validation_cost):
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
        size = or_default(settings.minibatch_size, size, search.remaining() - validation_cost)
        reason = await self._try_combinations(size)
        if not perfect_score(search):
            await self._validate_best()
        return reason

    async def _try_combinations(self, size: int) -> str | None:
        settings, search = self._settings, self._search
        last_paid = 0
        while search.next_step(size + len(search.validation), proposes=False):
            used = search.rollouts_used
            await self._trial(size)
            if search.iteration % settings.full_eval_interval == 0:
                await self._validate_best()
            if search.rollouts_used > used:
                last_paid = search.iteration
            if search.iteration == settings.max_trials:
                return "max_trials"
            if search.iteration - last_paid >= _MAX_CACHED_TRIALS:
                return "converged"
            if reason := perfect_score(search):
                return reason
        return None

    async def _trial(self, size: int) -> None:
        search, choices = self._search, self._surrogate.ask()
        texts = {name: self._menus.options[name][index] for name, index in choices.items()}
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
            self._unvalidated.setdefault(candidate, []).extend(map(search.scale.compact, outcomes))

    async def _validate_best(self) -> None:
        search, unvalidated = self._search, self._unvalidated
        if unvalidated:
            best = max(
                unvalidated, key=lambda each: search.scale.mean_rank_value(unvalidated[each])
            )
            await search.validate(best)
            del unvalidated[best]
            self._latest[best]["swept"] = True
            self._observe(best, self._latest[best]["choices"])

    def _observe(self, validated: Candidate, choices: dict[str, int]) -> None:
        self._surrogate.observe(
            choices, self._search.scale.mean_rank_value(self._search.marks(validated))
        )


class _Menus:
    """The alternative texts of each component, the seed's first. All passed the proposal checks."""

    def __init__(self, settings: MiproOptimizer, search: Search) -> None:
        self._settings, self._search = settings, search
        names = search.editable
        self.options = {name: [search.seed.texts[name]] for name in names}

    async def fill(self, trials: int, rollouts: int) -> None:
        """Make about as many options as `trials` can try, and harvest with at most `rollouts`."""
        settings, search = self._settings, self._search
        limit = trials // (2 * len(self.options))
        for name, texts in settings.component_options.items():
            for text in texts if name in self.options else ():
                self._offer({name: text}, "given")
                if not search.find(search.seed, {name: text}):
                    message = "Some component_options were rejected; `candidates` says why."
                    search.warn("options_rejected", message)
        if search.outline.can_reflect and search.instructions:
            await self._propose_instructions(
                or_default(settings.instructions_per_component, _INSTRUCTIONS, limit)
            )
        if search.demo_components and (sets := or_default(settings.demo_sets, _DEMO_SETS, limit)):
            await self._bootstrap_demos(sets, search.rollouts_used + rollouts)

    def _offer(self, changes: Mapping[str, str | Sequence[Demo]], source: str) -> None:
        search = self._search
        if not search.find(search.seed, changes):
            self._add_texts(search.derive([search.seed], changes, source))

    def _add_texts(self, child: Candidate | None) -> None:
        for name, menu in self.options.items():
            if child and child.texts[name] not in menu:
                menu.append(child.texts[name])

    async def _propose_instructions(self, count: int) -> None:
        settings, search = self._settings, self._search
        summary = await self._summarize_data() if count and settings.data_summary else ""
        revisions = []
        for name in search.instructions:
            tips = search.rng.sample(settings.tips, len(settings.tips))
            for number in range(count):
                sections = summary, examples_section(search, _EXEMPLARS)
                builder = partial(_prompt, sections, tips[number % len(tips)])
                revisions.append(Revision(search.seed, name, builder=builder, source="menu"))
        for child in await search.propose(*revisions):
            self._add_texts(child)

    async def _summarize_data(self) -> str:
        search = self._search
        if search.task.reflect is None:  # the adapter writes the texts, and answers no questions
            return ""
        [reply] = await search.ask(
            f"{examples_section(search, _SUMMARY_ROWS)}\n\nIn three sentences, say what task these "
            "examples come from, how the inputs vary, and what form the answers have."
        )
        try:
            summary = proposed_text(reply, "")[:_SUMMARY_CHARACTERS] if reply is not None else ""
        except UnusableReply as reason:
            search.warn("no_data_summary", f"The summary of the data was not used: {reason}.")
            return ""
        return summary and f"This describes the application's data:\n{fenced(summary)}"

    async def _bootstrap_demos(self, sets: int, limit: int) -> None:
        """Offer an empty set, then labelled and harvested ones in turn, within `limit` rollouts."""
        settings, search, rng = self._settings, self._search, self._search.rng
        max_demos, groups = settings.max_demos, demos.by_label(search, search.training)
        labelled = settings.max_labeled_demos
        if labelled is None:
            labelled = demos.labelled_count(groups) if max_demos else 0
        self._offer({name: [] for name in search.demo_components}, "zero_shot")
        rows = rng.sample(search.training, min(len(search.training), limit - search.rollouts_used))
        pool = await demos.harvest(
            search, search.seed, rows, 3 * max_demos, settings.demo_min_score
        )
        if max_demos and rows and not pool:
            demos.warn_of_empty_harvest(search)
        best_is_offered = False
        for number in range(sets):
            if groups and labelled and not (pool and number % 2):
                rows = demos.balanced_rows(search, groups, labelled)
                left = limit - search.rollouts_used
                labels = await demos.labelled_set(search, search.seed, rows, most_rollouts=left)
                self._offer(labels, "labels")
            elif pool:
                chosen = {
                    name: rng.sample(found, rng.randint(1, min(max_demos, len(found))))
                    if best_is_offered
                    else found[:max_demos]
                    for name, found in pool.items()
                }
                self._offer(chosen, "harvest")
                best_is_offered = True


def _prompt(sections: Sequence[str], tip: str, request: ReflectionRequest) -> str:
    return frame(request, *sections, f"Write another instruction for the same job. {tip}")
