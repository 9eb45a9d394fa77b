"""What a run is asked to achieve: its objective, its constraints, and what it minimizes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from textopt_core.errors import SetupError
from textopt_core.measurement.classes import Labels
from textopt_core.measurement.objectives import (
    AVERAGES,
    CLASS_SCORES,
    ClassFigure,
    FunctionFigure,
    ObjectiveFunction,
)
from textopt_core.measurement.scale import RowResult, RowScore, Scale, is_missing
from textopt_core.metrics.comparisons import as_label
from textopt_core.protocols.records import Outcome, Row
from textopt_core.protocols.result import Constraint
from textopt_core.protocols.rows import RowReader
from textopt_core.utils.calling import name_of
from textopt_core.utils.options import check_names, option

# These are figures of a candidate's texts and calls, and not of its outputs.
SIZES = ("length", "cost")
FIGURES = ("mean", *AVERAGES, *(f"{kind}:LABEL" for kind in CLASS_SCORES))
_MEANINGS = {
    "mean": "the mean score",
    "macro_f1": "the mean F1 of the classes, in which a rare class counts as much as a common one",
    "balanced_accuracy": (
        "the mean recall of the classes, in which a rare class counts as much as a common one"
    ),
    "f1": "the F1 of the answer {label!r}, which both missing it and giving it wrongly lower",
    "recall": "the recall of the answer {label!r} (the share of its inputs that get it)",
    "precision": "the precision of the answer {label!r} (how often it is right when given)",
    "length": "the length of all texts in tokens",
    "cost": "the cost of one call in dollars, for both the instruction and the reply",
}


@dataclass(frozen=True)
class Goal:
    """The options of `optimize` that decide the winner. The default is the highest mean score."""

    objective: str | ObjectiveFunction | None = None
    constraints: tuple[Constraint, ...] = ()
    minimize: Literal["length", "cost"] | None = None
    tolerance: float = 0.0

    @property
    def is_default(self) -> bool:
        return self == Goal()

    @property
    def objective_name(self) -> str:
        return name_of(self.objective) if callable(self.objective) else self.objective or "mean"

    @property
    def guards_classes(self) -> bool:
        """Whether a candidate that loses most of a class is kept from winning."""
        return self.objective is None and not self.constraints

    @property
    def needs_cost(self) -> bool:
        return self.minimize == "cost" or any(each.name == "cost" for each in self.constraints)

    @property
    def metric_objectives(self) -> list[str]:
        """The constrained names that are not built in, and so must come from the metric."""
        names = (each.name for each in self.constraints)
        return [name for name in names if name.partition(":")[0] not in _MEANINGS]

    def describe(self) -> str:
        """The goal as the reflection model is told it. Empty for the mean score alone."""
        lines = []
        if self.objective_name != "mean":
            meaning = _meaning(self.objective_name)
            if callable(self.objective):
                meaning = f"{self.objective_name}. {self.objective.__doc__ or ''}".strip(" .\n")
            lines.append(f"The instruction is judged over all inputs together, by {meaning}.")
        for each in self.constraints:
            limit = f"{'at least' if each.is_floor else 'at most'} {each.bound:g}"
            lines.append(f"It is required that {_meaning(each.name)} is {limit}.")
        if self.minimize:
            lines.append(
                f"The aim is to reduce {_meaning(self.minimize)}, without lowering the score. So "
                "write a shorter instruction than the present one. Any sentence may be cut."
            )
        return "\n".join(lines)


def _meaning(name: str) -> str:
    kind, _, label = name.partition(":")
    return _MEANINGS.get(kind, "the mean of the metric's {name!r}").format(label=label, name=name)


class GoalScale(Scale):
    """A scale whose figure is the goal's objective, and whose ranks reflect its constraints.

    Searches compare candidates row by row, on batches too small to give a figure such as macro-F1.
    So a row ranks by its empirical influence on the figure, taken at the leader's validation rows.
    A constraint that is not met adds its own influence, as a Lagrangian term. On the whole
    validation set the ranks add up to the exact figures.

    Raises:
        SetupError: The goal names a figure or a class that `rows` do not have.
    """

    def __init__(
        self, declared: tuple[float, float] | None, goal: Goal, reader: RowReader, rows: list[Row]
    ) -> None:
        super().__init__(declared)
        self.labels = Labels(reader, self, rows)
        self._constraints = [each for each in goal.constraints if each.name not in SIZES]
        names = {each.name for each in self._constraints}.difference(goal.metric_objectives)
        self._class_figures = {name: self._class_figure(name) for name in sorted(names - {"mean"})}
        if callable(goal.objective):
            self.objective = FunctionFigure(goal.objective, self)
        elif (name := goal.objective_name) != "mean":
            self.objective = self._class_figures[name] = self._class_figure(name)
        self.labels.reads_sentences = self.needs_labels
        self._reference: Sequence[RowResult] = ()
        self._class_rows: Counter[str] = Counter()
        self._unmet: list[Constraint] = []
        self._terms: list[Callable[[RowResult], float]] = []

    @property
    def needs_labels(self) -> bool:
        """Whether the goal names a figure of the classes."""
        return bool(self._class_figures)

    @property
    def _is_ranked_by_goal(self) -> bool:
        return bool(self._reference and (self._terms or self.needs_labels))

    def require_classes(self, rows: Sequence[Row], split: str) -> None:
        """Refuse rows on which a figure of one class could not be measured."""
        for name, figure in self._class_figures.items():
            if (
                rows
                and figure.label is not None
                and figure.label not in map(self.labels.of_row, rows)
            ):
                raise SetupError(
                    f"{name!r} cannot be measured: none of the {len(rows)} {split} rows is of that "
                    f"class. Add rows of it, or give your own {option(f'{split}_set')}."
                )

    def compact(self, outcome: Outcome) -> RowScore:
        """The outcome with only as much of its output as the figures need."""
        is_needed = isinstance(self.objective, FunctionFigure)
        output = outcome.output if is_needed else self.labels.answer(outcome)
        return RowScore(outcome.status, outcome.score, outcome.objectives, outcome.row, output)

    def constrained(self, results: Sequence[RowResult]) -> dict[str, float | None]:
        """The figure of each constraint on the outputs, by its name."""
        return {each.name: self._value(each, results) for each in self._constraints}

    def linearize(self, leader: Sequence[RowResult], latest: Sequence[RowResult]) -> None:
        """Take the ranks at the leader, with the constraints that it or `latest` does not meet."""
        self._reference = leader
        if self.needs_labels:
            self._class_rows = Counter(self.labels.of_row(each.row) for each in leader)
        self._unmet = [
            each
            for each in self._constraints
            if any(each.shortfall(self._value(each, own)) for own in (leader, latest))
        ]
        self._terms = [self._penalty(each) for each in self._unmet]
        if self.objective:
            self._terms.append(
                _centred(self.objective.influence(leader), leader, self.figure(leader))
            )
        elif self._unmet:
            self._terms.append(super().rank_value)

    def is_perfect(self, result: RowResult) -> bool:
        if not self._terms:
            return self.has_top_score(result)
        is_error = (
            self.objective.is_error(result) if self.objective else not self.has_top_score(result)
        )
        return not (is_error or result.score is None or any(self._breaches(result)))

    def rank_value(self, result: RowResult) -> float:
        if not self._terms:
            return super().rank_value(result)
        return math.fsum(term(result) for term in self._terms)

    def mean_rank_value(self, results: Sequence[RowResult]) -> float:
        if not self._is_ranked_by_goal:
            return super().mean_rank_value(results)
        if not self._is_validation(results):
            pairs = zip(self._weights(results), map(self.rank_value, results), strict=True)
            return math.fsum(weight * value for weight, value in pairs) / len(results)
        penalty = sum(
            self._weight(each) * min(0.0, each.margin(self._value(each, results) or 0.0))
            for each in self._constraints
        )
        return self.figure(results) + penalty

    def differences(
        self, candidate: Iterable[RowResult], baseline: Iterable[RowResult]
    ) -> list[float]:
        if not self._is_ranked_by_goal:
            return super().differences(candidate, baseline)
        candidate, baseline = list(candidate), list(baseline)
        differences = super().differences(candidate, baseline)
        if not self._is_validation(baseline):
            weights = self._weights([each for each in baseline if not is_missing(each)])
            return [weight * each for weight, each in zip(weights, differences, strict=True)]
        # The error of the linearization is spread over the rows that differ.
        exact = self.mean_rank_value(candidate) - self.mean_rank_value(baseline)
        error = exact * len(differences) - math.fsum(differences)
        count = sum(map(bool, differences))
        return [
            each + error / (count or len(differences)) if each or not count else 0.0
            for each in differences
        ]

    def _weights(self, results: Sequence[RowResult]) -> list[float]:
        """Post-stratification: each class counts by its share of the validation rows.

        So a batch may hold more than its share of a rare class. The weights average 1.
        """
        if not self.needs_labels:
            return [1.0] * len(results)
        classes = [self.labels.of_row(each.row) for each in results]
        counts = Counter(classes)
        shares = {label: max(self._class_rows[label], 0.5) for label in counts}
        total = sum(shares.values())
        return [len(classes) * shares[label] / total / counts[label] for label in classes]

    def _is_validation(self, results: Sequence[RowResult]) -> bool:
        pairs = zip(results, self._reference, strict=False)
        is_as_long = len(results) == len(self._reference)
        return is_as_long and all(one.row is other.row for one, other in pairs)

    def _class_figure(self, name: str) -> ClassFigure:
        kind, _, label = name.partition(":")
        if name not in AVERAGES and not (kind in CLASS_SCORES and label):
            check_names([name], FIGURES, "figure")
        if not self.labels.names:
            raise SetupError(
                f"{name!r} needs a class label as the reference answer of every row. If the rows "
                f"have one, name its field with {option('expected', '...')}."
            )
        if label and as_label(label) not in self.labels.names:
            check_names([label], sorted(self.labels.names.values()), "class label")
        return ClassFigure(
            name, AVERAGES.get(name, kind), as_label(label) if label else None, self.labels
        )

    def _value(self, constraint: Constraint, results: Sequence[RowResult]) -> float | None:
        """None if no row measures the constraint."""
        if figure := self._class_figures.get(constraint.name):
            classes = {self.labels.pair(each)[0] for each in results}
            return figure(results) if results and figure.label in (None, *classes) else None
        if not (row_value := self._row_value(constraint, results)):
            return None
        return math.fsum(map(row_value, results)) / len(results)

    def _row_value(
        self, constraint: Constraint, results: Sequence[RowResult]
    ) -> Callable[[RowResult], float] | None:
        """A row's part in a mean. Where it lacks the metric's objective, it counts as the worst."""
        if (name := constraint.name) == "mean":
            return self.value if results else None
        if not (seen := [each.objectives[name] for each in results if name in each.objectives]):
            return None
        worst = min(0.0, *seen) if constraint.is_floor else max(*seen, constraint.bound)
        return lambda result: result.objectives.get(name, worst)

    def _penalty(self, constraint: Constraint) -> Callable[[RowResult], float]:
        reference, weight = self._reference, self._weight(constraint)
        if figure := self._class_figures.get(constraint.name):
            value = _centred(figure.influence(reference), reference, figure(reference))
        else:
            value = self._row_value(constraint, reference) or (lambda result: constraint.bound)
        return lambda result: weight * constraint.margin(value(result))

    def _weight(self, constraint: Constraint) -> float:
        """Missing a bound by its own size costs the whole range of the objective."""
        span = 1.0 if isinstance(self.objective, ClassFigure) else self.span
        return span / (abs(constraint.bound) or 1.0)

    def _breaches(self, result: RowResult) -> Iterator[bool]:
        """For each constraint that is not met, whether this row counts against it."""
        for each in self._unmet:
            if figure := self._class_figures.get(each.name):
                yield figure.is_error(result)
            else:
                yield bool(each.shortfall(self._value(each, [result])))


def _centred(
    influence: Callable[[RowResult], float], reference: Sequence[RowResult], figure: float
) -> Callable[[RowResult], float]:
    """The influence, shifted so that its mean over the reference rows is their figure."""
    offset = figure - math.fsum(map(influence, reference)) / len(reference)
    return lambda result: influence(result) + offset


def constraints_of(
    at_least: Mapping[str, float], at_most: Mapping[str, float]
) -> tuple[Constraint, ...]:
    """The two options as constraints. Refuses bounds that nothing could meet."""
    floors = [Constraint(name, float(bound), True) for name, bound in at_least.items()]
    ceilings = [Constraint(name, float(bound), False) for name, bound in at_most.items()]
    for each in floors + ceilings:
        is_share = each.name.partition(":")[0] in (*AVERAGES, *CLASS_SCORES)
        if not math.isfinite(each.bound) or (is_share and not 0 <= each.bound <= 1):
            expected = "from 0 to 1" if is_share else "a finite number"
            raise SetupError(f"The bound on {each.name!r} must be {expected}, not {each.bound:g}.")
        if each.name in SIZES and (each.is_floor or each.bound <= 0):
            raise SetupError(f"{each.name!r} takes only a bound above 0, in {option('at_most')}.")
        if each.is_floor and each.bound > at_most.get(each.name, math.inf):
            raise SetupError(f"The lower bound on {each.name!r} is above its upper bound.")
    return (*floors, *ceilings)
