"""OPRO: new texts from a history of scored ones (Yang et al., 2023, arXiv:2309.03409)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from textopt_core.engine.reflection.prompts import MAX_EVIDENCE, fenced, frame
from textopt_core.engine.reflection.reflections import Revision
from textopt_core.engine.search.optimizer import Optimizer
from textopt_core.engine.search.search import Search
from textopt_core.engine.task.plan import Outline
from textopt_core.measurement.figures import figure
from textopt_core.measurement.scale import RowScore
from textopt_core.optimizers.sampling import examples_section
from textopt_core.optimizers.settings import (
    fitted,
    perfect_score,
    reached_cap,
    reflections_left,
    require_values,
)
from textopt_core.protocols.records import Candidate
from textopt_core.protocols.text_model import ReflectionRequest
from textopt_core.utils.json_values import Json
from textopt_core.utils.options import require_at_least

_PROPOSALS = 8
_ROUNDS = 6


@dataclass(frozen=True, kw_only=True)
class OproOptimizer(Optimizer):
    """Shows the model the best attempts with their scores, and asks for one that scores higher.

    It reads no feedback. The result has `trajectory`: every candidate scored, in order.

    Attributes:
        proposals_per_round: By default 8, or fewer so that six rounds fit.
        history_size: How many of the best attempts a prompt lists.
        score_scale: Scores are shown as whole numbers from 0 to this.
        exemplars: How many random training rows a prompt shows.
        scoring_set_size: Score proposals on this many fixed training rows, not the validation set.
        full_eval_interval: With such rows, the rounds between sweeps of the incumbent.
        max_rounds: The most rounds. Each revises one component, in turn.
        max_reflection_calls: The most proposals.
    """

    proposals_per_round: int | None = None
    history_size: int = 20
    score_scale: int = 100
    exemplars: int = 3
    scoring_set_size: int | None = None
    full_eval_interval: int = 3
    max_rounds: int | None = None
    max_reflection_calls: int | None = None

    caps = ("max_rounds", "max_reflection_calls")

    def __post_init__(self) -> None:
        require_values(self)
        require_at_least(0, exemplars=self.exemplars)
        require_at_least(1, **{name: v for name, v in vars(self).items() if name != "exemplars"})

    def least_budget(self, outline: Outline) -> int:
        outline.require_reflection(self)
        outline.require_rows("training", scoring_set_size=self.scoring_set_size)
        candidates = 1 + (self.proposals_per_round or 1)
        if self.scoring_set_size:
            return 2 * outline.validation_rows + candidates * self.scoring_set_size
        return candidates * outline.validation_rows

    async def search(self, search: Search) -> str | None:
        return await _Climb(self, search).run() if search.instructions else "nothing_to_change"


class _Climb:
    """The state of one run."""

    def __init__(self, settings: OproOptimizer, search: Search) -> None:
        self._settings, self._search = settings, search
        self._subset = search.rng.sample(search.training, settings.scoring_set_size or 0)
        self._incumbent = search.seed
        self._marks: dict[Candidate, Sequence[RowScore]] = {}
        self._attempts: dict[str, dict[str, Candidate]] = defaultdict(dict)
        self._trajectory: list[Json] = []
        search.details["trajectory"] = self._trajectory

    async def run(self) -> str | None:
        settings, search = self._settings, self._search
        cost, cap = len(self._subset or search.validation), settings.max_reflection_calls
        reserve = len(search.validation) if self._subset else 0
        await self._score([search.seed])
        width = fitted(
            settings.proposals_per_round,
            _PROPOSALS,
            (search.remaining() - reserve) // (_ROUNDS * cost),
        )
        while not (
            reason := perfect_score(search)
            or perfect_score(search, self._marks[self._incumbent])
            or reached_cap(search, cap, max_rounds=settings.max_rounds)
        ):
            if not search.next_step(cost + reserve):
                break
            name = search.instructions[(search.iteration - 1) % len(search.instructions)]
            count = min(
                width, (search.remaining() - reserve) // cost, reflections_left(search, cap)
            )
            children = await self._propose(name, count)
            await self._score(children)
            self._attempts[name] |= {c.texts[name]: c for c in children if c in self._marks}
            if search.iteration % settings.full_eval_interval == 0:
                await search.validate(self._incumbent)
        await search.validate(self._incumbent)
        return reason

    async def _propose(self, name: str, count: int) -> list[Candidate]:
        search, parent = self._search, self._incumbent
        self._attempts[name][parent.texts[name]] = parent
        history = self._history(name)
        builders = [
            partial(_prompt, examples_section(search, self._settings.exemplars), history)
            for _ in range(count)
        ]
        revisions = [Revision(parent, name, builder=each, source="history") for each in builders]
        return list(filter(None, await search.propose(*revisions)))

    async def _score(self, candidates: list[Candidate]) -> None:
        search = self._search
        if self._subset:
            runs = await search.evaluate_each(
                [(each, self._subset) for each in candidates], "screen"
            )
            scored = {
                c: tuple(map(RowScore.of, run)) for c, run in zip(candidates, runs, strict=True)
            }
        else:
            await search.validate_affordable(*candidates)
            scored = {each: search.marks(each) for each in candidates if search.marks(each)}
        self._marks |= scored
        for candidate, marks in scored.items():
            self._trajectory.append(
                {
                    "candidate": candidate.id,
                    "round": search.iteration,
                    "score": figure(marks, search.scale),
                }
            )
            if search.scale.beats(marks, self._marks[self._incumbent]):
                self._incumbent = candidate
            elif self._subset and candidate is not search.seed:
                search.reject(candidate, "it did not beat the incumbent on the scoring set")

    def _history(self, name: str) -> str:
        """The best attempts that fit, in rising order, so that the best is nearest the request."""
        scale, top = self._search.scale, self._settings.score_scale
        worths = {
            text: scale.mean_rank_value(self._marks[c]) for text, c in self._attempts[name].items()
        }
        best_first = sorted(worths, key=worths.__getitem__, reverse=True)
        entries: list[str] = []
        for text in best_first[: self._settings.history_size]:
            points = round(top * max(0, worths[text] - scale.low) / scale.span)
            entry = f"Score {points}:\n{fenced(text)}"
            if entries and sum(map(len, entries)) + len(entry) > MAX_EVIDENCE:
                break
            entries.append(entry)
        intro = f"These versions were scored from 0 to {top}. They are listed from worst to best."
        return "\n\n".join([intro, *reversed(entries)])


def _prompt(examples: str, history: str, request: ReflectionRequest) -> str:
    return frame(
        request,
        examples,
        history,
        "Write a version that differs from all of these and will score higher. Build on what the "
        "better ones have that the worse ones lack.",
    )
