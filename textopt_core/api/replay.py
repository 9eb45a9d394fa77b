"""Reconstructs the events of a stored run."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from textopt_core.engine.storage.journal import RolloutPosition, outcome_from
from textopt_core.engine.storage.reading import StoredRun, read_run
from textopt_core.engine.storage.recording import StoredRow
from textopt_core.protocols import events
from textopt_core.protocols.records import Candidate, Outcome, Row
from textopt_core.protocols.result import CandidateRecord
from textopt_core.protocols.rows import RowReader
from textopt_core.run.result import Result


def replay_run(run_dir: str | os.PathLike[str]) -> Iterator[events.Event]:
    """The events of a stored run, from its folder alone. Nothing is run and nothing is written.

    They cover all resumes. A row's `datum` is its stored form, which `RunStarted.reader` reads.
    There is no `ReflectionFinished`, and `LeaderChanged` comes for the seed and the winner only.
    """
    return _Replay(read_run(run_dir)).all_events()


class _StoredReader(RowReader):
    def input(self, datum: StoredRow) -> Any:
        return datum.input

    def expected(self, datum: StoredRow) -> Any:
        return datum.expected


class _Replay:
    def __init__(self, run: StoredRun) -> None:
        result, history, self._records, self._digests = run
        self._result = Result(**vars(result))
        self._history, self._start = history, history.facts["start"]
        self._rows = {id: StoredRow.from_json(form) for id, form in history.rows.items()}
        self._splits = {
            split: [Row(id, split, self._rows[id]) for id in ids if id in self._rows]
            for split, ids in self._start["splits"].items()
        }
        self._indexes = {
            (each.candidate, each.split, each.row_id): index
            for index, each in enumerate(history.rollouts)
            if each.repeat == 0
        }

    def all_events(self) -> Iterator[events.Event]:
        result, start = self._result, self._start
        yield events.RunStarted(
            self._history.facts["run_id"],
            result.optimizer,
            _candidate(result.candidates[0]),
            self._splits,
            _StoredReader(start["expected"]),
            events.Budget(**start["budget"]),
            result.run_dir,
        )
        pending = self._candidate_events()
        for index, rollout in enumerate(self._rollouts()):
            if rollout:
                yield rollout
            yield from pending.pop(index, ())
        for late in pending.values():
            yield from late
        if result.test_score is not None or result.test_seed_score is not None:
            yield from self._tests()
        yield events.RunFinished(result)

    def _rollouts(self) -> Iterator[events.RolloutFinished | None]:
        """One for each stored rollout; None for those that send no event."""
        candidates = {
            name: Candidate(-1, texts, source="earlier_run")
            for name, texts in self._history.candidates.items()
        }
        for record in self._records.values():
            if name := self._digests.get(record.id):
                candidates[name] = _candidate(record)
        at = RolloutPosition(0, "unknown", 0, 0.0, 0.0)
        for name, split, row_id, repeat, body, moment in self._history.rollouts:
            at = moment or at._replace(phase="unknown")
            if body["status"] == "lost" or row_id not in self._rows:
                yield None
                continue
            outcome = outcome_from(Row(row_id, split, self._rows[row_id]), body)  # type: ignore[arg-type]
            spend = events.Spend(at.metric_calls, at.cost_usd, at.seconds)
            yield events.RolloutFinished(
                candidates[name], outcome, repeat, at.iteration, at.phase, spend
            )

    def _candidate_events(self) -> dict[int, list[events.Event]]:
        """The events about each candidate, by the index of the rollout that they follow."""
        searched = [
            (r.candidate, n) for n, r in enumerate(self._history.rollouts) if r.split != "test"
        ]
        last_run = dict(searched)
        pending: dict[int, list[events.Event]] = defaultdict(list)
        latest = 0
        for record in self._records.values():
            if record.status == "validated":
                indexes, outcomes = self._outcomes_on(record, "validation")
                finished = (indexes[o.row.id] for o in outcomes if o.status != "lost")
                latest = max(finished, default=latest)
                pending[latest].append(events.CandidateValidated(record, outcomes))
                if record.id in (0, self._result.best_id):
                    pending[latest].append(events.LeaderChanged(record))
            if record.reason is not None:
                index = max(latest, last_run.get(self._digests.get(record.id, ""), 0))
                pending[index].append(events.CandidateRejected(record))
        return pending

    def _tests(self) -> Iterator[events.CandidateTested]:
        result = self._result
        scores = result.test_scores()
        records = [result.candidates[id] for id in scores]
        tested = [self._outcomes_on(record, "test") for record in records]
        for record, (_, outcomes) in zip(records, tested, strict=True):
            shared = [o for o in outcomes if all(o.row.id in indexes for indexes, _ in tested)]
            is_winner = record.id == result.best_id
            yield events.CandidateTested(record, shared, is_winner, scores[record.id])

    def _outcomes_on(
        self, record: CandidateRecord, split: str
    ) -> tuple[dict[str, int], list[Outcome]]:
        """A candidate's rollout index by row id, and its outcome on every row of a split."""
        indexes, outcomes = {}, []
        for row in self._splits[split]:
            index = self._indexes.get((self._digests.get(record.id, ""), split, row.id))
            if index is None:
                outcomes.append(Outcome(row, "lost"))
            else:
                indexes[row.id] = index
                outcomes.append(outcome_from(row, self._history.rollouts[index].body))
        return indexes, outcomes


def _candidate(record: CandidateRecord) -> Candidate:
    return Candidate(record.id, record.texts, record.parents, record.source, record.iteration)
