"""How each candidate did on each row."""

from __future__ import annotations

import base64
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from textopt_core.engine.storage.reading import StoredRollout, StoredRun
from textopt_core.engine.storage.recording import StoredRow
from textopt_core.utils.json_values import Json, as_text

_SPLITS = ("validation", "test", "training")


class ShownRow(NamedTuple):
    """`number` counts from 1 within the split."""

    split: str
    number: int
    input: str
    expected: str | None


class RowComparison(NamedTuple):
    """The rows on which one candidate did better and worse than another, of those compared."""

    better: list[int]
    worse: list[int]
    compared: int


class Matrix:
    """The score of each candidate on each row. Rows are identified by their index in `rows`.

    Attributes:
        scores: A cell's mean score over its repeats; if none has a score, the status of the last.
        unmatched: How many rollouts belong to no known candidate.
    """

    def __init__(self, run: StoredRun) -> None:
        history = run.history
        self.rows: list[ShownRow] = []
        indexes: dict[tuple[str, str], list[int]] = defaultdict(list)  # a row may occur twice
        for split in _SPLITS:
            for number, id in enumerate(history.facts["start"]["splits"][split], 1):
                if id in history.rows:
                    input, expected, _ = StoredRow.from_json(history.rows[id])
                    indexes[split, id].append(len(self.rows))
                    answer = None if expected is None else as_text(expected)
                    self.rows.append(ShownRow(split, number, _readable(input), answer))
        ids = {digest: id for id, digest in run.digests.items()}
        self._cells: dict[int, dict[int, list[StoredRollout]]] = defaultdict(dict)
        self.unmatched = 0
        for rollout in history.rollouts:
            if rollout.candidate not in ids:
                self.unmatched += 1
                continue
            for index in indexes[rollout.split, rollout.row_id]:
                self._cells[ids[rollout.candidate]].setdefault(index, []).append(rollout)
        self.scores = {
            id: {index: _cell_score(cell) for index, cell in cells.items()}
            for id, cells in self._cells.items()
        }

    def output(self, id: int, index: int) -> str:
        """What a cell's first rollout gave, or the error that it ended in."""
        body = self._cells[id][index][0].body
        return as_text(body["output"] if "output" in body else body.get("feedback", ""))

    def compare(self, old: int, new: int, split: str | None = None) -> RowComparison:
        """Compare two candidates. A failed row ranks lowest, and an unmeasured one is left out."""
        before, after = self.scores.get(old, {}), self.scores.get(new, {})
        better, worse, compared = list[int](), list[int](), 0
        for index in sorted(before.keys() & after.keys()):
            was, now = _rank(before[index]), _rank(after[index])
            if was is None or now is None or split not in (None, self.rows[index].split):
                continue
            compared += 1
            if not math.isclose(was, now):
                (better if now > was else worse).append(index)
        return RowComparison(better, worse, compared)

    def to_json(self) -> Json:
        """What the page needs to draw the matrix."""
        scores = {
            m for each in self.scores.values() for m in each.values() if not isinstance(m, str)
        }
        return {
            "rows": self.rows,
            "scores": {id: [list(row), list(row.values())] for id, row in self.scores.items()},
            "range": [min(scores, default=0), max(scores, default=0)],
        }

    def packed_rollouts(self) -> Iterable[tuple[int, str]]:
        """Each candidate's rollouts, compressed separately so the page can unpack them lazily."""
        for id, cells in self._cells.items():
            bodies = {index: [_shown(each.body) for each in cell] for index, cell in cells.items()}
            yield id, base64.b64encode(zlib.compress(json.dumps(bodies).encode(), 1)).decode()


def _readable(input: Json) -> str:
    """A row with one field is shown as that field, and any other as a field a line."""
    if not isinstance(input, dict):
        return as_text(input)
    if len(input) == 1:
        return as_text(*input.values())
    return "\n".join(f"{name}: {as_text(value)}" for name, value in input.items())


def _shown(body: Json) -> Json:
    """The output goes as text, since a browser would round its long numbers."""
    output = as_text(body["output"]) if "output" in body else None
    extras = body.get("feedback"), body.get("objectives")
    return body["status"], body.get("score"), output, *extras


def _cell_score(cell: list[StoredRollout]) -> float | str:
    scores = [score for each in cell if (score := each.body.get("score")) is not None]
    return math.fsum(scores) / len(scores) if scores else str(cell[-1].body["status"])


def _rank(score: float | str) -> float | None:
    if isinstance(score, str):
        return -math.inf if score == "failed" else None
    return score
