"""How GEPA spends validation rows on the children that it accepts, and picks its winner."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from textopt_core.errors import SetupError
from textopt_core.protocols.records import Row


@dataclass(frozen=True, kw_only=True)
class ValidationPolicy:
    """Your own `val_evaluation_policy` for `GepaOptimizer`. Give either function, or both.

    Whatever the policy, the winner was scored on every validation row, and beat the seed's mean.

    Attributes:
        sample: `(rows, rng)` picks, once, the validation rows on which children are screened and
            the frontier is taken. Only a child that keeps up with the leader there is swept.
        merit: `(scores)` rates a swept candidate from its score on each validation row, and the
            highest wins. A row without a score counts as the lowest. By default, the mean.
    """

    sample: Callable[[Sequence[Row], random.Random], Sequence[Row]] | None = None
    merit: Callable[[Sequence[float]], float] | None = None

    def __post_init__(self) -> None:
        for name, function in vars(self).items():
            if function is not None and not callable(function):
                raise SetupError(f"{name} must be a function, not {function!r}.")


def subsampled(size: int | None) -> ValidationPolicy:
    """Screens on `size` random rows, by default half."""
    return ValidationPolicy(
        sample=lambda rows, rng: rng.sample(rows, size or math.ceil(len(rows) / 2))
    )


def lower_bound(z: float) -> ValidationPolicy:
    """Rates a candidate by its mean less `z` standard errors."""

    def merit(scores: Sequence[float]) -> float:
        error = statistics.stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else 0
        return statistics.fmean(scores) - z * error

    return ValidationPolicy(merit=merit)
