"""Precision, recall and F1, for systems whose outputs are labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from textopt_core.measurement.splitting import are_classes
from textopt_core.metrics.comparisons import as_label

_MAX_LABEL_LENGTH = 80


@dataclass(frozen=True)
class ClassScores:
    """The scores of one class. `rows` is its support. `precision` is 0 if never predicted."""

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
    label_of = lru_cache(None, typed=True)(as_label)
    names = {label_of(answer): str(answer) for answer, _ in rows}
    support = Counter(label_of(answer) for answer, _ in rows)
    outputs = [(label_of(answer), output) for answer, each in rows for output in each]
    pairs = [(wanted, label_of(output)) for wanted, output in outputs if _is_label(output)]
    answered = sum(output is not None for _, output in outputs)
    if not are_classes(names, len(rows)):
        return {}
    max_words = max(len(name.split()) for name in names) + 1  # more than that is a sentence
    if 2 * sum(len(got.split()) <= max_words for _, got in pairs) < answered:
        return {}
    actual, predicted = Counter(wanted for wanted, _ in outputs), Counter(got for _, got in pairs)
    true_positives = Counter(wanted for wanted, got in pairs if wanted == got)
    return {
        names[label]: ClassScores(
            precision=true_positives[label] / max(predicted[label], 1),
            recall=true_positives[label] / actual[label],
            f1=2 * true_positives[label] / (predicted[label] + actual[label]),
            rows=support[label],
        )
        for label in sorted(names)
    }


def as_one_answer(accepted: Sequence[Any], outputs: Sequence[Any]) -> tuple[Any, list[Any]]:
    """Reduce a row that accepts several answers to one class, for `class_scores`.

    Its class is the accepted answer that the system gave, or else the first one.
    """
    answers = {as_label(each): each for each in accepted[1:] if _is_label(each)}
    given = [answers.get(as_label(o)) if answers and _is_label(o) else None for o in outputs]
    answer = next((each for each in given if each is not None), accepted[0])
    return answer, [o if hit is None else answer for o, hit in zip(outputs, given, strict=True)]


def _is_label(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, str) and len(value) <= _MAX_LABEL_LENGTH)
