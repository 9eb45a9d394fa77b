"""Confidence intervals and significance tests for paired scores."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from textopt_core.protocols.result import Gain

_GRADED_STEPS = 1000

_MOST_EXACT = 20
_DRAWS = 100_000


def paired_gain(
    differences: Sequence[float], span: float, groups: Sequence[Hashable] | None = None
) -> Gain:
    """The mean of paired differences with a 95% interval. `span` is the width of the scale.

    A plain t interval is too narrow when few rows differ, and has no width when all differ alike.
    So one imagined full win and one full loss join the rows: for pass/fail scores this is Bonett
    and Price's adjustment, and it carries over to graded ones. Rows that share one of `groups` rise
    and fall together, so they count as one observation.
    """
    from scipy.special import stdtrit

    rows = len(differences)
    members = defaultdict(list)
    for group, difference in zip(groups or range(rows), differences, strict=True):
        members[group].append(difference)
    usual = rows / len(members)
    sums: list[tuple[float, float]] = [(math.fsum(each), len(each)) for each in members.values()]
    sums += [(usual * span, usual), (-usual * span, usual)]
    count, weight, total = len(sums), rows + 2 * usual, math.fsum(differences)
    mean, centre = total / rows, total / weight
    squares = math.fsum((each - size * centre) ** 2 for each, size in sums)
    margin = float(stdtrit(count - 1, 0.975)) * math.sqrt(squares * count / (count - 1)) / weight
    low, high = max(centre - margin, -span), min(centre + margin, span)
    return Gain(mean, min(low, mean), max(high, mean), rows)


def smallest_gain(rows: int, span: float, noise: float, pass_fail: bool) -> float | None:
    """The least gain whose interval is above zero if no row gets worse but by noise.

    `noise` is the standard deviation of one row's score over repeats. None if no gain would show.
    """
    steps = rows if pass_fail else _GRADED_STEPS
    jitter = [math.sqrt(2) * noise * (-1) ** row for row in range(rows - rows % 2)] + [0.0]

    def shows(step: int) -> bool:
        lifts = [span * (row < step if pass_fail else step / steps) for row in range(rows)]
        return paired_gain([lift + jitter[row] for row, lift in enumerate(lifts)], span).significant

    step = bisect_left(range(steps + 1), True, key=shows)
    return span * step / steps if step <= steps else None


def mostly_wins(differences: Sequence[float]) -> bool:
    """Whether a lead is too steady for chance, however small: a sign test at one-sided 2%."""
    from scipy.special import bdtr

    wins, losses = sum(d > 1e-9 for d in differences), sum(d < -1e-9 for d in differences)
    return math.fsum(differences) > 0 and bool(bdtr(losses, wins + losses, 0.5) <= 0.02)


def sign_flip_p(differences: Sequence[float]) -> float:
    """The chance of a sum this high if each difference were as likely to have the other sign.

    One-sided. It is exact for up to 20 differences that are not zero, and sampled beyond.
    """
    import numpy as np

    values = [each for each in differences if each]
    least = sum(values) - 1e-9 * sum(map(abs, values))
    if len(values) <= _MOST_EXACT:
        sums = np.zeros(1)
        for value in values:
            sums = np.concatenate([sums + value, sums - value])
        return float(np.mean(sums >= least))
    rng, sums = np.random.default_rng(0), np.zeros(_DRAWS)
    for value in values:
        sums += rng.choice([value, -value], _DRAWS)
    return (1 + int(np.sum(sums >= least))) / (1 + _DRAWS)


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """The p-values, raised so that the chance of any false finding among them is kept."""
    adjusted, highest = {}, 0.0
    for place, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - place) * p_values[name])
        adjusted[name] = min(1.0, highest)
    return adjusted
