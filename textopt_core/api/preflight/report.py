"""What a pre-flight found."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from textopt_core.engine.measuring import Measured
from textopt_core.utils.formatting import fact, number
from textopt_core.utils.options import option


@dataclass(frozen=True)
class Finding:
    """One problem and its fix. `code` is stable. A `blocking` one makes the verdict no-go."""

    code: str
    problem: str
    fix: str
    blocking: bool = True


class Graded(NamedTuple):
    """One output, with the user's label and the metric's score."""

    row: Any
    output: Any
    label: float
    score: float


@dataclass(frozen=True, repr=False, kw_only=True)
class Preflight(Measured):
    """Whether a search is worth starting.

    Attributes:
        findings: What to fix, in order.
        rows: On how many validation rows it was measured.
        scores: The mean score of the seed and of each control.
        span: The distance from the worst of these to the best.
        seed_range: The seed's lowest and highest score on a row.
        noise: The standard deviation of one row's score over fresh repeats.
        agreement: Of the pairs of outputs that the labels rank, the share that the metric ranks
            alike; a tie counts half.
        disagreements: The labelled outputs in the other pairs, those in the most first.
        smallest_gain: For each held-out set, the minimum detectable gain; None if it is too small.
    """

    findings: list[Finding]
    rows: int
    scores: dict[str, float | None]
    span: float | None
    seed_range: tuple[float, float] | None
    noise: float | None
    agreement: float | None
    disagreements: list[Graded]
    smallest_gain: dict[str, float | None]

    @property
    def go(self) -> bool:
        """Whether no finding blocks a search. `findings` may still hold advice."""
        return not any(finding.blocking for finding in self.findings)

    def _lines(self) -> Iterator[str]:
        yield "Go." if self.go else "No-go. Make these fixes, in order:"
        for position, finding in enumerate(self.findings, 1):
            yield f"  {position}. {'' if finding.blocking else '(Advice) '}{finding.problem}"
            yield f"     {finding.fix}"
        means = ", ".join(f"{name} {number(score)}" for name, score in self.scores.items())
        yield fact("Controls", f"{means} on {self.rows} rows")
        if self.seed_range:
            ends = " to ".join(map(number, self.seed_range))
            yield fact("Spread", f"the seed scores {ends}; the controls span {number(self.span)}")
        yield fact("Noise", f"{number(self.noise)} (standard deviation of a row's score)")
        if self.agreement is None:
            yield fact("Labels", f"not checked: pass {option('labels', '...')}")
        else:
            yield fact("Labels", f"the metric ranks {self.agreement:.0%} of pairs as you do")
        gains = [
            f"no gain on the {name} set"
            if gain is None
            else f"a gain of at least {number(gain)} on the {name} set"
            for name, gain in self.smallest_gain.items()
        ]
        if gains:
            yield fact("Detectable", ", ".join(gains))
        yield from self._spend_lines()
