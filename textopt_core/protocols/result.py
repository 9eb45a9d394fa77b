"""What a run gives back."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self

from textopt_core.errors import SetupError
from textopt_core.protocols.audit import Audit
from textopt_core.protocols.usage import Usage
from textopt_core.report import summary
from textopt_core.utils.formatting import Printable
from textopt_core.utils.json_values import Json
from textopt_core.utils.plugins import named_converter


class Gain(float):
    """The winner's mean lead over the seed on the same test rows, with its 95% interval.

    It is a float, so `result.test_gain > 0.1` works.

    Attributes:
        low: The lower end of the interval.
        high: The upper end.
        rows: How many rows both were measured on.
    """

    low: float
    high: float
    rows: int

    def __new__(cls, value: float, low: float, high: float, rows: int) -> Self:
        gain = super().__new__(cls, value)
        gain.low, gain.high, gain.rows = low, high, rows
        return gain

    def __reduce__(self) -> tuple[type[Self], tuple[float, float, float, int]]:
        return type(self), (self.value, self.low, self.high, self.rows)

    @property
    def value(self) -> float:
        """The gain as a plain float."""
        return float(self)

    @property
    def interval(self) -> tuple[float, float]:
        """`low` and `high`, in the metric's own units."""
        return self.low, self.high

    @property
    def significant(self) -> bool:
        """Whether the whole interval is above zero."""
        return self.low > 0

    def __repr__(self) -> str:
        return f"{self:+.3f} (95% interval {self.low:+.3f} to {self.high:+.3f})"


def gain_json(gain: Gain | None) -> Json:
    """A gain as plain data, which are the arguments of `Gain`."""
    return None if gain is None else {"value": gain.value, **vars(gain)}


@dataclass(frozen=True)
class RejectedWinner:
    """The search's choice, which the test rows showed to be worse than the seed.

    Attributes:
        id: Its place in `Result.candidates`.
        test_score: Its figure on the test rows, to set beside `Result.test_seed_score`.
        test_gain: Its lead over the seed there. The whole interval is under zero.
    """

    id: int
    test_score: float | None
    test_gain: Gain


@dataclass(frozen=True)
class RunWarning:
    """A reason to read the run's numbers as less than they seem. `code` is stable."""

    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class _ReadAsDict:
    """A field that keeps any mapping, however compact, and gives a plain dict."""

    def __get__(self, record: CandidateRecord | None, owner: type) -> dict[str, str]:
        if record is None:
            raise AttributeError  # this tells the dataclass that there is no default
        return dict(vars(record)["texts"])

    def __set__(self, record: CandidateRecord, texts: Mapping[str, str]) -> None:
        vars(record)["texts"] = texts


@dataclass(frozen=True)
class CandidateRecord:
    """One proposal and its fate.

    Attributes:
        id: Its place in `Result.candidates`.
        texts: Its text for each component.
        parents: The ids of the candidates that it was made from.
        source: The kind of step that made it, such as "reflection" or "merge".
        iteration: The step of the search in which it was made.
        status: "validated" if it was scored on the validation set, "rejected" if it was dropped
            for `reason`, else "proposed".
        score: Its figure on the validation rows, when set beside the seed.
        scores: Its score on each validation row; None where there is none.
        failed: On how many validation rows the system raised.
        details: Whatever else the optimizer recorded.
    """

    id: int
    texts: _ReadAsDict = _ReadAsDict()
    parents: tuple[int, ...] = ()
    source: str = "seed"
    iteration: int = 0
    status: Literal["proposed", "rejected", "validated"] = "proposed"
    reason: str | None = None
    score: float | None = None
    scores: tuple[float | None, ...] = ()
    failed: int = 0
    details: dict[str, Json] = field(default_factory=dict)

    @classmethod
    def from_json(cls, data: Json) -> Self:
        """A record as `Result.to_json` gives it."""
        return cls(**data | {"parents": tuple(data["parents"]), "scores": tuple(data["scores"])})


@dataclass(frozen=True, repr=False, kw_only=True)
class Result(Printable):
    """The outcome of a run. Print it for a summary with the diff.

    Attributes:
        best_candidate: The winning texts; the seed's, if nothing beat it or the test rows showed
            the search's choice to be worse.
        best_id: The winner's place in `candidates`.
        best_score: Its mean on the validation rows. Fitted: the search selected on it.
        seed_score: The seed's, over the same rows.
        fitted_rows: How many rows those two cover. None if a stored run does not say.
        test_score: The winner's mean on the test rows, which no search saw.
        test_seed_score: The seed's, over the same rows.
        test_gain: The paired difference between the two, with its interval. The number to report.
        rejected_winner: The search's choice, if the seed came back in its place.
        metric_calls: Rollouts of the search, over all resumes.
        test_metric_calls: Rollouts on the test set.
        reflection_calls: Calls of the reflection model.
        extra_attempts: Retries and calls lost to a kill. They count towards dollars only.
        usage: Tokens and dollars of the search: task, judge and reflection calls.
        test_usage: The same for the test set.
        stop_reason: Why the search ended.
        warnings: Reasons to doubt the numbers, each with a stable `code`.
        candidates: Every proposal, in order, with its lineage and fate.
        split_sizes: How many rows each split had.
        optimizer: The name of the search.
        details: What the optimizer adds. Each entry is also an attribute of the result.
        audit: What reading the winner found. None if the seed came back.
        held_out_inputs: Digests of the validation and test inputs, which a harvest refuses.
        row_scores: By split and row id, what each row adds to the winner's figure. A row without a
            score has the lowest, and one that the provider lost is left out.
        run_dir: Where the run is stored.
    """

    best_candidate: dict[str, str]
    best_id: int
    best_score: float | None
    seed_score: float | None
    test_score: float | None
    test_seed_score: float | None
    test_gain: Gain | None
    metric_calls: int
    test_metric_calls: int
    reflection_calls: int
    extra_attempts: int
    usage: Usage
    test_usage: Usage
    stop_reason: str
    warnings: list[RunWarning]
    candidates: list[CandidateRecord]
    split_sizes: dict[str, int]
    optimizer: str
    details: dict[str, Json]
    fitted_rows: int | None = None
    rejected_winner: RejectedWinner | None = None
    audit: Audit | None = None
    held_out_inputs: dict[str, list[str]] = field(default_factory=dict)
    row_scores: dict[str, dict[str, float]] = field(default_factory=dict)
    run_dir: Path | None = field(compare=False)

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["details"][name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}") from None

    @property
    def seed_candidate(self) -> dict[str, str]:
        """The texts that the search started from."""
        return self.candidates[0].texts

    def test_scores(self) -> dict[int, float | None]:
        """The test figure of the seed and of the search's choice, by candidate id."""
        rejected = self.rejected_winner
        chosen = {rejected.id: rejected.test_score} if rejected else {self.best_id: self.test_score}
        return {0: self.test_seed_score} | chosen

    def diff(self) -> str:
        """What changed from the seed to the winner, line by line."""
        return summary.diff(self.seed_candidate, self.best_candidate)

    def report(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write the HTML report, by default as report.html in the run folder, and say where."""
        if self.run_dir is None:
            raise SetupError("A report is made from the run folder, and this run had run_dir=None.")
        if (write := named_converter("textopt.reports", "html")) is None:
            raise SetupError("The report writer is not registered. Install textopt with pip.")
        return Path(write(self.run_dir, path))

    def _lines(self) -> list[str]:
        return [summary.summarize(self)]

    def to_json(self) -> Json:
        """The result as plain data, without its location."""
        data = {each.name: getattr(self, each.name) for each in fields(Result)}
        rejected = self.rejected_winner
        del data["run_dir"]
        return data | {
            "test_gain": gain_json(self.test_gain),
            "rejected_winner": rejected
            and vars(rejected) | {"test_gain": gain_json(rejected.test_gain)},
            "audit": self.audit and asdict(self.audit),
            "usage": vars(self.usage),
            "test_usage": vars(self.test_usage),
            "warnings": [vars(warning) for warning in self.warnings],
            "candidates": [vars(each) | {"texts": each.texts} for each in self.candidates],
        }

    @classmethod
    def from_json(cls, data: Json, run_dir: Path | None = None) -> Self:
        """The inverse of `to_json`."""
        gain, rejected = data["test_gain"], data.get("rejected_winner")
        typed = {
            "test_gain": None if gain is None else Gain(**gain),
            "rejected_winner": rejected
            and RejectedWinner(**rejected | {"test_gain": Gain(**rejected["test_gain"])}),
            "audit": data["audit"] and Audit.from_json(data["audit"]),
            "usage": Usage(**data["usage"]),
            "test_usage": Usage(**data["test_usage"]),
            "warnings": [RunWarning(**warning) for warning in data["warnings"]],
            "candidates": list(map(CandidateRecord.from_json, data["candidates"])),
        }
        return cls(**data | typed, run_dir=run_dir)
