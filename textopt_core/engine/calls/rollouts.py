"""Runs candidates on rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from textopt_core.engine.calls.attempt import Attempt
from textopt_core.engine.calls.call import Call
from textopt_core.engine.calls.dispatcher import Dispatcher
from textopt_core.engine.calls.remote import RemoteRollouts
from textopt_core.engine.storage.charges import PICO
from textopt_core.engine.storage.journal import outcome_from, rollout_key
from textopt_core.engine.task.options import Task
from textopt_core.engine.task.plan import Plan
from textopt_core.protocols.demos import Demo, format_demos, parse_demos
from textopt_core.protocols.events import RolloutFinished
from textopt_core.protocols.records import Candidate, Outcome, Row
from textopt_core.utils.copying import copied
from textopt_core.utils.json_values import Json, digest, media_in
from textopt_core.utils.media import Media


class Trial(NamedTuple):
    """One candidate on one row. Trials that differ only in `repeat` are separate samples."""

    candidate: Candidate
    row: Row
    repeat: int = 0


class Rollouts:
    """Turns trials into calls, and their results into outcomes."""

    def __init__(
        self, plan: Plan[Task], dispatcher: Dispatcher, remote: RemoteRollouts | None
    ) -> None:
        self.task, self.dispatcher, self.remote = plan.task, dispatcher, remote
        self.context = dispatcher.context
        self._demo_components = [name for name, each in plan.components.items() if each.demos]
        self._origins: dict[str, str] = {}
        self.last_error: Exception | None = None

    async def run(self, trials: Sequence[Trial], phase: str, iteration: int) -> list[Outcome]:
        calls = [_RolloutCall(self, trial, phase, iteration) for trial in trials]
        bodies = await self.dispatcher.run(calls)
        return [outcome_from(trial.row, body) for trial, body in zip(trials, bodies, strict=True)]

    def start(self, trials: Sequence[Trial], phase: str, iteration: int) -> None:
        self.dispatcher.start([_RolloutCall(self, trial, phase, iteration) for trial in trials])

    def stored(self, candidate: Candidate, rows: Iterable[Row]) -> list[Outcome]:
        """The outcomes that the journal already has for a candidate on these rows."""
        found = self.find(trials := [Trial(candidate, row) for row in rows])
        return [found[trial] for trial in trials if trial in found]

    def find(self, trials: Iterable[Trial]) -> dict[Trial, Outcome]:
        """The outcome of each trial that the journal has."""
        calls = ((trial, self.context.journal.find(self.key(trial))) for trial in trials)
        return {trial: outcome_from(trial.row, call[0]) for trial, call in calls if call}

    def mean_cost(self, candidate: Candidate, rows: Iterable[Row]) -> float | None:
        """The mean dollars of a candidate's stored rollouts on these rows, if all were priced."""
        calls = (self.context.journal.find(self.key(Trial(candidate, row))) for row in rows)
        charges = [call[1] for call in calls if call and call[1].model_calls]
        if not charges or any(charge.unpriced for charge in charges):
            return None
        return sum(charge.picodollars for charge in charges) / len(charges) / PICO

    def key(self, trial: Trial) -> str:
        return rollout_key(
            self.context.texts.digest(trial.candidate.texts), trial.row, trial.repeat
        )

    def store_media(self, media: Mapping[str, Sequence[str]], row: Row) -> None:
        """Keep the files that a rollout loaded or made, for a reflection model that takes them."""
        if getattr(getattr(self.task, "reflect", None), "takes_content_blocks", False):
            for name in media.keys() - media_in(self.task.adapter.reader.input(row.datum)).keys():
                if self.context.redactor.clean(name) == name:  # a URL may hold a credential
                    self.context.journal.put_media(name, Media(*media[name]))

    def remember_origins(self, demos: Iterable[Demo]) -> None:
        self._origins.update({format_demos([d]): d.origin for d in demos if d.origin})

    def texts_for(self, candidate: Candidate, row: Row) -> Mapping[str, str]:
        """The candidate's texts without any demo that was made from this row."""
        texts = candidate.texts
        for name in self._demo_components:
            if texts[name]:
                origin = self.task.adapter.reader.origin(row.datum)
                lines = [line for line in texts[name].split("\n") if self.origin_of(line) != origin]
                texts = {**texts, name: "\n".join(lines)}
        return texts

    def origin_of(self, line: str) -> str:
        if line not in self._origins:
            self._origins[line] = "".join(digest(demo.input) for demo in parse_demos(line))
        return self._origins[line]


class _RolloutCall(Attempt, Call):
    """One trial as a call for the dispatcher."""

    def __init__(self, rollouts: Rollouts, trial: Trial, phase: str, iteration: int) -> None:
        self._rollouts, self._trial = rollouts, trial
        self.kind = "test" if trial.row.split == "test" else "rollout"
        self.key, self.may_use_reserve = rollouts.key(trial), phase == "validation"
        self.iteration, self.phase = iteration, phase
        self.inputs = trial.candidate.texts, trial.row.datum
        self.split, self.candidate_id = trial.row.split, trial.candidate.id

    def record_error(self, error: Exception) -> str:
        self._rollouts.last_error = error
        return self._rollouts.context.redactor.error(error)

    async def retry_metric(self, error: Exception) -> None:
        await self._rollouts.dispatcher.retrier.retry_metric(self, error)

    async def perform(self) -> Json:
        task, (candidate, row, _) = self._rollouts.task, self._trial
        texts = self._rollouts.texts_for(candidate, row)
        if remote := self._rollouts.remote:
            body = await remote.roll_out(self, self.kind, texts, copied(row.datum))
        else:
            body = await self.roll_out(task.adapter, texts, copied(row.datum), task.rollout_timeout)
        if media := body.pop("media", None):
            self._rollouts.store_media(media, row)
        return body

    def report(self, body: Json) -> None:
        context, (candidate, row, repeat) = self._rollouts.context, self._trial
        outcome, spend = outcome_from(row, body), context.budget.spend()
        context.reporting.send(
            RolloutFinished(candidate, outcome, repeat, self.iteration, self.phase, spend)
        )
