"""The events that a run sends to its reporters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

from textopt_core.protocols.records import Candidate, Outcome, Row, Split
from textopt_core.protocols.result import CandidateRecord, ResultData
from textopt_core.protocols.rows import RowReader


@dataclass(frozen=True)
class Budget:
    """The caps of a run. None is no cap."""

    max_metric_calls: int | None = None
    max_cost_usd: float | None = None
    max_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Spend:
    """What has been used of each cap: calls and dollars over all resumes, seconds in this one."""

    metric_calls: int
    cost_usd: float
    seconds: float


@dataclass(frozen=True)
class RunStarted:
    """The first event. `run_id` stays the same when a run is resumed."""

    run_id: str
    optimizer: str
    seed: Candidate
    splits: Mapping[Split, Sequence[Row]]
    reader: RowReader
    budget: Budget
    run_dir: Path | None


@dataclass(frozen=True)
class RolloutFinished:
    """A rollout was paid for. Replayed and cached ones send no event."""

    candidate: Candidate
    outcome: Outcome
    repeat: int
    iteration: int
    phase: str
    spend: Spend


@dataclass(frozen=True)
class ReflectionFinished:
    """A reflection was paid for."""

    prompt: str
    reply: str
    iteration: int
    spend: Spend


@dataclass(frozen=True)
class CandidateRejected:
    """A proposal was dropped, for `record.reason`."""

    record: CandidateRecord


@dataclass(frozen=True)
class CandidateValidated:
    """A candidate was scored on the whole validation set. Sent again when a run is replayed."""

    record: CandidateRecord
    outcomes: Sequence[Outcome]


@dataclass(frozen=True)
class LeaderChanged:
    """The best candidate so far has changed. The run would return it if it stopped now."""

    record: CandidateRecord


@dataclass(frozen=True)
class CandidateTested:
    """The winner, or the seed as its baseline, was scored on the test set.

    `score` is its test score, as the result gives it.
    """

    record: CandidateRecord
    outcomes: Sequence[Outcome]
    is_winner: bool
    score: float | None = None


@dataclass(frozen=True)
class RunFinished:
    """The last event, also of a run that ends in an error."""

    result: ResultData


Event: TypeAlias = (
    RunStarted
    | RolloutFinished
    | ReflectionFinished
    | CandidateRejected
    | CandidateValidated
    | LeaderChanged
    | CandidateTested
    | RunFinished
)


class Reporter(Protocol):
    """Receives a run's events in order, on a thread of its own, so it may block.

    What it raises becomes a warning on the result. It should finish its work on `RunFinished`;
    the run waits `reporter_timeout` seconds for that. `replay_run` gives a stored run's events.
    """

    def on_event(self, event: Event) -> None:
        """Take one event. New kinds may be added, so ignore those that you do not know."""
