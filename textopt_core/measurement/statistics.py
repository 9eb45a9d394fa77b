"""Confidence intervals and significance tests for paired scores."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from textopt_core.protocols.result import Gain

_GRADED_STEPS = 1000
_MAX_EXACT = 20
_DRAWS = 100_000


def paired_gain(
    differences: Sequence[float], span: float, groups: Sequence[Hashable] | None = None
) -> Gain:
    """The mean of paired differences, with a 95% cluster-robust t interval.

    `span` is the width of the scale, and the rows that share one of `groups` form a cluster. A
    plain t interval is too narrow when few rows differ, and has no width when all differ equally.
    So two pseudo-observations are added, one full win and one full loss. For pass/fail scores this
    is Bonett and Price's adjustment.
    """
    from scipy.special import stdtrit

    rows = len(differences)
    members = defaultdict(list)
    for group, difference in zip(groups or range(rows), differences, strict=True):
        members[group].append(difference)
    mean_size = rows / len(members)
    sums: list[tuple[float, float]] = [(math.fsum(each), len(each)) for each in members.values()]
    sums += [(mean_size * span, mean_size), (-mean_size * span, mean_size)]
    count, weight, total = len(sums), rows + 2 * mean_size, math.fsum(differences)
    mean, centre = total / rows, total / weight
    squares = math.fsum((each - size * centre) ** 2 for each, size in sums)
    margin = float(stdtrit(count - 1, 0.975)) * math.sqrt(squares * count / (count - 1)) / weight
    low, high = max(centre - margin, -span), min(centre + margin, span)
    return Gain(mean, min(low, mean), max(high, mean), rows)


def adjusted_interval(
    value: float, variance: float, step: float, clusters: int
) -> tuple[float, float]:
    """The 95% t interval of a figure that is not a mean, from its resampling variance.

    As in `paired_gain`, one full win and one full loss are added to the variance. `step` is the
    most that one cluster can move the figure.
    """
    from scipy.special import stdtrit

    margin = float(stdtrit(clusters + 1, 0.975)) * math.sqrt(variance + 2 * step**2)
    return value - margin, value + margin


def smallest_gain(rows: int, span: float, noise: float, pass_fail: bool) -> float | None:
    """The minimum detectable gain, if no row gets worse except by noise.

    `noise` is the standard deviation of one row's score over repeats. Returns None if no gain would
    be significant.
    """
    steps = rows if pass_fail else _GRADED_STEPS
    jitter = [math.sqrt(2) * noise * (-1) ** row for row in range(rows - rows % 2)] + [0.0]

    def is_significant(step: int) -> bool:
        lifts = [span * (row < step if pass_fail else step / steps) for row in range(rows)]
        return paired_gain([lift + jitter[row] for row, lift in enumerate(lifts)], span).significant

    step = bisect_left(range(steps + 1), True, key=is_significant)
    return span * step / steps if step <= steps else None


def mostly_wins(differences: Sequence[float]) -> bool:
    """Whether the differences are positive in sum and by a one-sided sign test at the 2% level."""
    from scipy.special import bdtr

    wins, losses = sum(d > 1e-9 for d in differences), sum(d < -1e-9 for d in differences)
    return math.fsum(differences) > 0 and bool(bdtr(losses, wins + losses, 0.5) <= 0.02)


def sign_flip_p(differences: Sequence[float]) -> float:
    """The p-value of a one-sided sign-flip permutation test on paired differences.

    It is exact for up to 20 non-zero differences, and a Monte Carlo estimate beyond that.
    """
    import numpy as np

    values = [each for each in differences if each]
    observed = sum(values) - 1e-9 * sum(map(abs, values))
    if len(values) <= _MAX_EXACT:
        sums = np.zeros(1)
        for value in values:
            sums = np.concatenate([sums + value, sums - value])
        return float(np.mean(sums >= observed))
    rng, sums = np.random.default_rng(0), np.zeros(_DRAWS)
    for value in values:
        sums += rng.choice([value, -value], _DRAWS)
    return (1 + int(np.sum(sums >= observed))) / (1 + _DRAWS)


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """The p-values adjusted by the Holm correction, which controls the family-wise error rate."""
    adjusted, highest = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[name])
        adjusted[name] = min(1.0, highest)
    return adjusted
