"""A run as experiment trackers see it, and what a tracker's service must do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from textopt_core import CandidateRecord, Outcome, Row
from textopt_core.integration import (
    CandidateTested,
    CandidateValidated,
    Json,
    Redactor,
    ResultData,
    RolloutFinished,
    RunStarted,
    Source,
    Split,
    StoredRow,
    digest,
    gain_json,
)

SCORE = "score"


class ExperimentRow(NamedTuple):
    """One row's result. `key` is the same whenever that result is sent."""

    key: str
    form: StoredRow
    outcome: Outcome
    labels: Mapping[str, Json]

    @property
    def scores(self) -> dict[str, float]:
        """The score and the objectives. An unmeasured row has none."""
        if self.outcome.score is None:
            return {}
        parts = self.outcome.objectives.items()
        named = {f"objective {name}" if name in (SCORE, "") else name: v for name, v in parts}
        return {SCORE: float(self.outcome.score)} | named

    @property
    def error(self) -> str | None:
        return self.outcome.feedback if self.outcome.status == "failed" else None

    @property
    def metadata(self) -> dict[str, Json]:
        """With the scores as they are: services round them, or limit their range."""
        outcome = self.outcome
        return {
            **self.labels,
            "row_id": outcome.row.id,
            "status": outcome.status,
            "score": self.scores.get(SCORE),
            "objectives": dict(outcome.objectives),
            "feedback": outcome.feedback,
        }


@dataclass
class Experiment:
    """One candidate on one whole split. `rows` is the split, by row id."""

    name: str
    split: Split
    rows: Mapping[str, StoredRow]
    entries: Sequence[ExperimentRow]
    metadata: dict[str, Json]

    def source(self, service: str) -> Source | None:
        """The latest of the rows' sources, if all were read from one dataset of the service."""
        sources = [form.source for form in self.rows.values() if form.source]
        datasets = {(source.service, source.dataset_id) for source in sources}
        if len(sources) < len(self.rows) or datasets != {(service, sources[0].dataset_id)}:
            return None
        return max(sources, key=lambda source: source.version)

    def is_stored_as(self, stored: Mapping[str, Json]) -> bool:
        """Whether that metadata is of this candidate: in this run, or with the same results."""
        same = {name for name, value in self.metadata.items() if stored.get(name) == value}
        return "texts_digest" in same and bool({"run_id", "results_digest"} & same)


@dataclass
class RemoteExperiment:
    """An experiment at the service, and the keys of the entries that it is known to hold."""

    id: str
    name: str
    metadata: Mapping[str, Json]
    holds: set[str] = field(default_factory=set)


class Service(ABC):
    """One run's connection to a tracker. Each method raises unless its data was accepted.

    Any call may be made again, so none may duplicate anything.
    """

    @abstractmethod
    def open(self, experiment: Experiment) -> RemoteExperiment | None:
        """Find or create the experiment. None if its name belongs to other results."""

    @abstractmethod
    def write(self, remote: RemoteExperiment, entries: Sequence[ExperimentRow]) -> None:
        """Add rows to an experiment, in one request."""

    @abstractmethod
    def update(self, remote: RemoteExperiment, metadata: Mapping[str, Json]) -> None:
        """Merge this into an experiment's metadata."""

    @abstractmethod
    def link(self, remotes: Sequence[RemoteExperiment]) -> str:
        """Where these experiments, all on one split, can be compared."""

    def log(self, entries: Sequence[ExperimentRow]) -> None:
        """Store rollouts that belong to no experiment."""
        raise NotImplementedError


class RunView:
    """Turns one run's events into experiments and entries, free of credentials."""

    def __init__(self, start: RunStarted, prefix: str, redactor: Redactor) -> None:
        self._start, self._prefix, self._redactor = start, prefix, redactor
        self._forms: dict[str, StoredRow] = {}

    def experiment(self, event: CandidateValidated | CandidateTested) -> Experiment:
        record, outcomes = event.record, event.outcomes
        split = outcomes[0].row.split
        copies: Counter[str] = Counter()
        entries = []
        for outcome in outcomes:
            row = outcome.row
            copies[row.id] += 1
            if outcome.status != "lost":
                labels = {"candidate_id": record.id, "split": split}
                output, feedback = self._redactor.clean_json([outcome.output, outcome.feedback])
                shown = replace(outcome, output=output, feedback=feedback)
                entries.append(
                    ExperimentRow(f"{row.id}-{copies[row.id]}", self._form(row), shown, labels)
                )
        metadata: dict[str, Json] = self._about(record) | {
            "split": split,
            "score": event.score if isinstance(event, CandidateTested) else record.score,
            "rows": len(outcomes),
            "measured_rows": sum(outcome.score is not None for outcome in outcomes),
            "results_digest": digest(sorted((e.key, e.scores, e.outcome.output) for e in entries)),
            "winner": split == "test",
            "warnings": [],
        }
        name = f"{self._prefix}/{'held-out' if split == 'test' else f'cand-{record.id}'}"
        rows = {row.id: self._form(row) for row in self._start.splits[split]}
        return Experiment(name, split, rows, entries, metadata)

    def conclude(self, experiment: Experiment, result: ResultData) -> None:
        """Add what is known only at the end."""
        id = experiment.metadata["candidate_id"]
        warnings = [str(each) for each in result.warnings if each.code != "reporter_failed"]
        late: dict[str, Json] = {"winner": id == result.best_id, "warnings": warnings}
        if experiment.split == "test":
            late["seed_score"] = result.test_seed_score
            late["gain"] = gain_json(result.test_gain)
        experiment.metadata |= self._about(result.candidates[id]) | self._redactor.clean_json(late)

    def rollout(self, event: RolloutFinished) -> ExperimentRow:
        row, texts = event.outcome.row, self._redactor.clean_json(dict(event.candidate.texts))
        labels = {
            "run_id": self._start.run_id,
            "iteration": event.iteration,
            "phase": event.phase,
            "split": row.split,
            "candidate_id": event.candidate.id,
            "texts_digest": digest(texts),
            "repeat": event.repeat,
        }
        key = digest([self._start.run_id, labels["texts_digest"], row.split, row.id, event.repeat])
        return ExperimentRow(key, self._form(row), event.outcome, labels)

    def _about(self, record: CandidateRecord) -> dict[str, Json]:
        about: dict[str, Json] = {
            "run_id": self._start.run_id,
            "optimizer": self._start.optimizer,
            "candidate_id": record.id,
            "texts": record.texts,
            "parents": record.parents,
            "source": record.source,
            "iteration": record.iteration,
            "details": record.details,
        }
        about = self._redactor.clean_json(about)
        return {**about, "texts_digest": digest(about["texts"])}

    def _form(self, row: Row) -> StoredRow:
        if row.id not in self._forms:
            self._forms[row.id] = StoredRow.of(row, self._start.reader, self._redactor)
        return self._forms[row.id]
