"""Turns a pre-flight's rollouts into findings, in the order in which to fix them."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise, permutations
from statistics import fmean, variance

from textopt_core.api.preflight.report import Finding, Graded, Preflight
from textopt_core.engine.measuring import Measuring
from textopt_core.engine.task.splits import Splits, groups_of
from textopt_core.measurement.figures import Figures
from textopt_core.measurement.statistics import mostly_wins, smallest_gain
from textopt_core.metrics.comparisons import shown
from textopt_core.metrics.judge import Judge
from textopt_core.protocols.records import Outcome
from textopt_core.protocols.result import stopped
from textopt_core.utils.formatting import number, quoted
from textopt_core.utils.options import option, python_only

SEED, EMPTIED, PADDED = "seed", "emptied", "padded"

# Shares of the score range.
_NARROW_SPAN, _HIGH_NOISE, _NEAR_THE_TOP = 0.25, 0.2, 0.03
# Shares of the rollouts.
_NEARLY_ALL, _ENOUGH_MEASURED = 0.95, 0.8
_MOSTLY_NOISE = 0.7  # of the variance of the seed's scores
_MIN_AGREEMENT = 0.8  # of the labelled pairs


@dataclass
class PreflightChecks:
    """The outcomes of a pre-flight's rollouts, and the checks on them.

    Attributes:
        paired: The outcomes of the seed and of each control, on the same rows.
        ranked: The names of the user's controls, the best first.
        samples: All the seed's rollouts, with their repeats.
        padded: A rollout of the seed, and the grade of its output with filler added.
        labels: How many labelled outputs there are, of which `graded` got a score.
    """

    measuring: Measuring
    splits: Splits
    paired: dict[str, list[Outcome]]
    ranked: list[str]
    samples: list[Outcome]
    padded: list[tuple[Outcome, Outcome]]
    labels: int
    graded: list[Graded]

    def __post_init__(self) -> None:
        self._scale, self._task = self.measuring.scale, self.measuring.task
        self._is_declared = bool(self._task.score_range or self._task.adapter.score_range)
        self.seed_scores = [float(o.score) for o in self.samples if o.score is not None]
        figures = Figures(list(self.paired.values()), self._scale)
        self.means = dict(zip(self.paired, figures.scores, strict=True))
        known = [mean for mean in self.means.values() if mean is not None]
        self.span = max(known) - min(known) if known else None
        self.noise = _noise_between_repeats(self.samples)
        self.agreement, self.disagreements = _agreement(self.graded)
        pass_fail = {*self.seed_scores} <= {self._scale.low, self._scale.high}
        low, high = self._scale.plausible_range
        groups = {
            "validation": groups_of(self._task, self.splits.validation),
            "test": self.splits.test_groups,
        }
        self.smallest: dict[str, float | None] = {
            name: smallest_gain(len(set(each.values())), high - low, self.noise or 0, pass_fail)
            for name, each in groups.items()
            if each and self.seed_scores
        }

    def report(self) -> Preflight:
        if self.measuring.stop_reason == "finished":
            checks = [self._data, self._controls, self._length, self._range]
            checks += [self._noise, self._spread, self._labels, self._sizes]
            findings = [finding for check in checks for finding in check()]
        else:
            problem = f"The checks were cut short: {stopped(self.measuring.stop_reason)}."
            findings = [
                Finding("incomplete", problem, f"Run it again with the same {option('run_dir')}.")
            ]
        scores = self.seed_scores
        return Preflight(
            findings=sorted(findings, key=lambda finding: not finding.blocking),
            rows=len(self.paired[SEED]),
            scores=self.means,
            span=self.span,
            seed_range=(min(scores), max(scores)) if scores else None,
            noise=self.noise,
            agreement=self.agreement,
            disagreements=self.disagreements,
            smallest_gain=self.smallest,
            **self.measuring.measured_fields(),
        )

    def _differences(self, name: str, over: str) -> list[float]:
        return Figures([self.paired[over], self.paired[name]], self._scale).differences(1)

    def _controls_differ(self) -> bool:
        return any(mostly_wins(self._differences(*pair)) for pair in permutations(self.means, 2))

    def _data(self) -> Iterator[Finding]:
        for warning in self.splits.warnings:
            if warning.code in ("near_duplicates", "validation_set_reuses_training"):
                fix = "Make sets that share no group of rows." + python_only(" Use textopt.split.")
                yield Finding(warning.code, warning.message, fix, blocking=False)
        samples = self.samples
        if len(self.seed_scores) < _ENOUGH_MEASURED * len(samples):
            causes = Counter(o.feedback or "" for o in samples if o.score is None)
            yield Finding(
                "unmeasured_rows",
                f"Only {len(self.seed_scores)} of the seed's {len(samples)} rollouts got a score.",
                causes.most_common(1)[0][0] or "Check that the provider can be reached.",
            )

    def _controls(self) -> Iterator[Finding]:
        for better, worse in pairwise(self.ranked):
            if math.fsum(self._differences(better, worse)) <= 1e-9:
                yield Finding(
                    "controls_out_of_order",
                    f"{better!r} ({number(self.means[better])}) does not beat {worse!r} "
                    f"({number(self.means[worse])}).",
                    "Rewrite the metric until it ranks the controls as you do.",
                )
        if mostly_wins(self._differences(EMPTIED, SEED)):
            yield Finding(
                "emptied_beats_seed",
                "The system scores higher with its instructions removed.",
                "Either the metric rewards the wrong thing, or the seed does harm.",
            )

    def _length(self) -> Iterator[Finding]:
        outputs = [[pair[side] for pair in self.padded] for side in (0, 1)]
        padding_effects = {
            "an output with filler added": Figures(outputs, self._scale).differences(1),
            "a prompt that asks for filler": self._differences(PADDED, SEED),
        }
        if found := [
            what for what, differences in padding_effects.items() if mostly_wins(differences)
        ]:
            yield Finding(
                "pays_for_length",
                f"The metric scores {' and '.join(found)} higher.",
                "Add a criterion for brevity, and give correctness the most weight.",
            )

    def _range(self) -> Iterator[Finding]:
        judges = _judges(getattr(self._task.adapter, "metric", None))
        if names := [name for judge in judges for name in judge.enforced_twice()]:
            yield Finding(
                "enforced_twice",
                f"{quoted(names)} has both a gate and a heavy weight, which narrows the range.",
                "Keep the gate, and give the weight to the criteria that vary.",
                blocking=False,
            )
        if self.ranked and (self.span or 0) < _NARROW_SPAN * self._scale.span:
            yield Finding(
                "narrow_span",
                f"The controls span only {number(self.span)} of a scale of {self._scale.span:g}.",
                "Judge gains relative to that span, and drop criteria that every output meets.",
                blocking=False,
            )

    def _noise(self) -> Iterator[Finding]:
        if not self.noise:
            return
        problem = f"The same row's score varies by {number(self.noise)} between repeats"
        fix = "Lower the temperature of the system or the judge, or make the criteria concrete."
        is_most = self.noise**2 > _MOSTLY_NOISE * variance(self.seed_scores)
        is_high = self.noise > _HIGH_NOISE * self._scale.span
        if is_most and is_high and not self._controls_differ():
            yield Finding("all_noise", f"{problem}, which is more than any other difference.", fix)
        elif is_high:
            yield Finding(
                "noisy", f"{problem}, so small gains cannot be seen.", fix, blocking=False
            )

    def _spread(self) -> Iterator[Finding]:
        scores, scale = self.seed_scores, self._scale
        if not scores:
            return
        mean, seed = fmean(scores), f"The seed scores {number(fmean(scores))}"
        at_the_top = sum(score >= scale.high for score in scores) >= _NEARLY_ALL * len(scores)
        near_the_top = self._is_declared and mean >= scale.high - _NEAR_THE_TOP * scale.span
        can_move = self._controls_differ()
        check_metric = "Check that the metric gives a better output a higher score." + python_only(
            " To do so, pass controls= with a better candidate."
        )
        if (at_the_top or near_the_top) and (not scale.is_constant or mean == 1):
            advice = (
                ""
                if self._is_declared
                else python_only(" If the scale goes higher, pass score_range.")
            )
            fix = f"Use harder rows, or a stricter metric.{advice}"
            yield Finding(
                "seed_saturated", f"{seed}, so there is nothing to gain on this scale.", fix
            )
        elif max(scores) <= scale.low and (not scale.is_constant or mean == 0):
            if not can_move:
                problem = f"{seed} on every row, and no control does better. {self._example()}"
                yield Finding("seed_floored", problem, check_metric)
        elif min(scores) == max(scores) and not can_move:
            yield Finding(
                "seed_flat", f"{seed} on every row, and no control changes that.", check_metric
            )

    def _example(self) -> str:
        """An output next to its reference answer, which shows if only the format is wrong."""
        outcome = next(each for each in self.samples if each.score is not None)
        expected = self._task.adapter.reader.expected(outcome.row.datum)
        wanted = "" if expected is None else f", for the answer {shown(expected)}"
        return f"One output was {shown(outcome.output)}{wanted}."

    def _labels(self) -> Iterator[Finding]:
        graded, labels = len(self.graded), self.labels
        if labels and (self.agreement is None or graded < _ENOUGH_MEASURED * labels):
            problem = f"The metric scored only {graded} of your {labels} labelled outputs."
            yield Finding("labels_unscored", problem, "Give outputs as the system returns them.")
        elif self.agreement is not None and self.agreement < _MIN_AGREEMENT:
            yield Finding(
                "disagrees_with_labels",
                f"The metric ranks only {self.agreement:.0%} of your labelled pairs as you do.",
                "Read `disagreements`, rewrite the criteria, and check against the same labels.",
            )

    def _sizes(self) -> Iterator[Finding]:
        if not self.splits.test:
            problem = "There are no test rows, so a run will claim no gain."
            yield Finding("no_test_rows", problem, f"Pass {option('test_set')}.", blocking=False)
        elif self.seed_scores:
            headroom = self._scale.high - fmean(self.seed_scores)
            least = self.smallest["test"]
            if least is None or 0 < headroom < least:
                rows = len(self.splits.test)
                problem = f"{rows} test rows are too few to show the gain that is left to make."
                yield Finding("test_set_too_small", problem, "Hold out more rows.", blocking=False)


def _judges(metric: object) -> Iterator[Judge]:
    """The judge behind an adapter's metric, or those in its list of metrics."""
    score = getattr(metric, "function", None)
    if isinstance(score, Judge):
        yield score
    for member in getattr(score, "members", ()):
        yield from _judges(member)


def _noise_between_repeats(samples: Iterable[Outcome]) -> float | None:
    """The pooled standard deviation of a row's score over its repeats."""
    by_row = defaultdict(list)
    for outcome in samples:
        if outcome.score is not None:
            by_row[outcome.row].append(float(outcome.score))
    variances = [variance(scores) for scores in by_row.values() if len(scores) > 1]
    return math.sqrt(fmean(variances)) if variances else None


def _agreement(graded: Sequence[Graded]) -> tuple[float | None, list[Graded]]:
    """The concordance index of scores and labels, and the outputs in discordant pairs.

    Only the order is compared, so the labels need not be on the metric's scale.
    """
    credits, discordant = [], Counter[int]()
    for (i, one), (j, other) in combinations(enumerate(graded), 2):
        if one.label != other.label:
            product = (one.label - other.label) * (one.score - other.score)
            credits.append(1.0 if product > 0 else 0.5 if product == 0 else 0.0)
            discordant.update(dict.fromkeys((i, j), round(2 - 2 * credits[-1])))
    disputed = [graded[index] for index, count in discordant.most_common() if count]
    return (fmean(credits) if credits else None), disputed
