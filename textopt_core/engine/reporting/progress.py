"""Shows progress as a bar in terminals and notebooks, and elsewhere as a line every 30 seconds."""

from __future__ import annotations

import sys
import time
from datetime import timedelta
from typing import Any

from textopt_core.protocols.events import (
    Budget,
    Event,
    LeaderChanged,
    ReflectionFinished,
    RolloutFinished,
    RunFinished,
    Spend,
)

_SECONDS_BETWEEN_LINES = 30.0


class Progress:
    """Shows the spend against each cap, the best score against the seed's, and the time left."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._bar = budget, _bar() if _can_redraw() else None
        self._seconds_between = 0.1 if self._bar is not None else _SECONDS_BETWEEN_LINES
        self._first: Spend | None = None
        self._spend = Spend(0, 0, 0)
        self._seed: float | None = None
        self._best: float | None = None
        self._tested = 0
        self._drawn = time.monotonic() if self._bar is None else 0.0

    def on_event(self, event: Event) -> None:
        match event:
            case RolloutFinished() | ReflectionFinished():
                self._first, self._spend = self._first or event.spend, event.spend
                self._tested += isinstance(event, RolloutFinished) and event.phase == "test"
            case LeaderChanged(record):
                self._best = record.score
                self._seed = self._seed if record.id else record.score
            case RunFinished():
                self.close()
                return
        is_urgent = isinstance(event, LeaderChanged) and self._bar is not None
        if is_urgent or time.monotonic() - self._drawn >= self._seconds_between:
            self._drawn, line = time.monotonic(), ", ".join(self._parts())
            if self._bar is not None:
                self._bar.n = min(1.0, max(self._shares(self._spend)))
                self._bar.set_description_str(line)
            elif sys.stderr is not None:
                print(f"textopt: {line}", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _shares(self, spend: Spend) -> list[float]:
        used = (spend.metric_calls, spend.cost_usd, spend.seconds)
        caps = vars(self._budget).values()
        return [amount / cap if cap else 0 for amount, cap in zip(used, caps, strict=True)]

    def _parts(self) -> list[str]:
        budget, spend = self._budget, self._spend
        cap = f"/{budget.max_metric_calls}" if budget.max_metric_calls else ""
        parts = [f"{spend.metric_calls}{cap} rollouts"]
        if budget.max_cost_usd or spend.cost_usd:
            cap = f"/{budget.max_cost_usd:g}" if budget.max_cost_usd else ""
            parts.append(f"${spend.cost_usd:.3f}{cap}")
        if budget.max_seconds:
            parts.append(f"{spend.seconds:.0f}/{budget.max_seconds:g} s")
        if self._best is not None and self._seed is not None:
            parts.append(f"best {self._best:.3g} (seed {self._seed:.3g})")
        if self._tested:
            parts.append(f"test rollout {self._tested}")
        elif (left := self._seconds_left()) is not None:
            parts.append(f"{timedelta(seconds=round(left))} left")
        return parts

    def _seconds_left(self) -> float | None:
        """The time until a cap is reached, at this invocation's average rate."""
        if self._first is None:
            return None
        seconds = self._spend.seconds - self._first.seconds
        shares = zip(self._shares(self._first), self._shares(self._spend), strict=True)
        left = [max(0, 1 - now) * seconds / (now - then) for then, now in shares if now > then]
        return min(left, default=None)


def _can_redraw() -> bool:
    """Whether a person can see a line that redraws itself."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or (sys.stderr is not None and sys.stderr.isatty())


def _bar() -> Any:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # tqdm's monitor is a thread that would outlive the run

    return Bar(total=1, bar_format="{desc} |{bar}|", leave=False, dynamic_ncols=True)
