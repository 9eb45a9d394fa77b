"""Precision, recall and F1, for systems whose outputs are labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from textopt_core.measurement.metrics import as_label
from textopt_core.measurement.splitting import are_classes

_LONGEST_LABEL = 80


@dataclass(frozen=True)
class ClassScores:
    """How one class fared. `precision` is 0 if it was never given; `rows` is how many have it."""

    precision: float
    recall: float
    f1: float
    rows: int


def class_scores(rows: Sequence[tuple[Any, Sequence[Any]]]) -> dict[str, ClassScores]:
    """Scores by class, from each row's answer and its outputs. Empty unless these are labels.

    An output of None, from a system that raised, is a miss.
    """
    if not rows or not all(_is_label(answer) for answer, _ in rows):
        return {}
    names = {as_label(answer): str(answer) for answer, _ in rows}
    sizes = Counter(as_label(answer) for answer, _ in rows)
    outputs = [(as_label(answer), output) for answer, each in rows for output in each]
    pairs = [(wanted, as_label(output)) for wanted, output in outputs if _is_label(output)]
    answered = sum(output is not None for _, output in outputs)
    if not are_classes(names, len(rows)):
        return {}
    most_words = max(len(name.split()) for name in names) + 1  # more than that is a sentence
    if 2 * sum(len(got.split()) <= most_words for _, got in pairs) < answered:
        return {}
    asked, given = Counter(wanted for wanted, _ in outputs), Counter(got for _, got in pairs)
    hits = Counter(wanted for wanted, got in pairs if wanted == got)
    return {
        names[label]: ClassScores(
            precision=hits[label] / max(given[label], 1),
            recall=hits[label] / asked[label],
            f1=2 * hits[label] / (given[label] + asked[label]),
            rows=sizes[label],
        )
        for label in sorted(names)
    }


def _is_label(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, str) and len(value) <= _LONGEST_LABEL)
