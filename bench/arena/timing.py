"""Time to the same quality, against the `gepa` package with and without parallel proposals.

    python timing.py [--seeds 20] [--first-seed 0]

The clock is simulated: a rollout takes 50 ms, a reflection 500 ms, and 32 calls fit in flight. Each
engine's real CPU time is added. The marks are those of duel.py. The parallel settings are held to
tuned gepa's mark, and may spend twice the budget to reach it; a family where none
does is left out of that ratio.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import math
import selectors
import time
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, geometric_mean
from typing import Any

import gepa
from duel import CACHE, GREEDY, LADDER, PEERS, GepaAdapter, parse_with_seeds, textopt_options
from gepa.strategies.proposal_sampling import IndependentSampling, SameParentSampling
from gepa.strategies.proposal_selection import AllImprovements, BestImprovement
from worlds import FAMILIES, Spec, World

import textopt_core as textopt
from textopt_core.protocols.plain import digest

ROLLOUT, REFLECTION, IN_FLIGHT = 0.05, 0.5, 32
TUNED = GREEDY | {"reflection_minibatch_size": 8}
PARALLEL: list[dict[str, Any]] = [
    {"independent": 8},
    TUNED | {"same_parent": 4, "validation_rows": 50},
    TUNED | {"same_parent": 8, "validation_rows": 30},
    TUNED | {"same_parent": 8, "best_only": True},
]
Curve = list[tuple[float, float]]


class SkippingLoop(asyncio.SelectorEventLoop):
    """Jumps over the time that it would have waited."""

    def __init__(self) -> None:
        self.skipped, loop = 0.0, self

        class Selector(selectors.SelectSelector):
            def select(self, timeout: float | None = None) -> list[Any]:
                loop.skipped += timeout or 0
                return []

        super().__init__(Selector())

    def time(self) -> float:
        return time.process_time() + self.skipped


def our_point(world: World, budget: int) -> tuple[float, float]:
    options, loop = textopt_options(world, budget, ROLLOUT, REFLECTION), SkippingLoop()
    started = loop.time()
    result = loop.run_until_complete(textopt.aoptimize(**options, concurrency=IN_FLIGHT))
    seconds = loop.time() - started
    loop.close()
    return seconds, world.true_score(result.best_candidate)


class TimedGepa(GepaAdapter):
    """Runs everything that gepa offers in one batch at once. It is also the reflection model."""

    waited = 0.0

    def evaluate(self, batch: list[Any], candidate: Any, capture_traces: bool = False) -> Any:
        return self.batch_evaluate([(candidate, batch)])[0]

    def batch_evaluate(self, items: list[tuple[Any, list[Any]]]) -> list[Any]:
        self.waited += ROLLOUT * math.ceil(sum(len(batch) for _, batch in items) / IN_FLIGHT)
        return [GepaAdapter.evaluate(self, batch, texts, True) for texts, batch in items]

    def __call__(self, prompt: str) -> str:
        return self.batch_complete([[{"content": prompt}]])[0]

    def batch_complete(self, requests: list[list[dict[str, str]]]) -> list[str]:
        self.waited += REFLECTION * math.ceil(len(requests) / IN_FLIGHT)
        return [self.world.reflect(messages[-1]["content"]) for messages in requests]


def gepa_curve(world: World, budget: int, settings: dict[str, Any]) -> Curve:
    """The true score of gepa's best candidate each time that it changes."""
    settings, adapter, leaders = dict(settings), TimedGepa(world), {}
    validation = world.validation[: settings.pop("validation_rows", None)]
    for name, sampling in (
        ("independent", IndependentSampling),
        ("same_parent", SameParentSampling),
    ):
        if name in settings:
            settings["sampling_strategy"] = sampling(settings.pop(name))
    settings.setdefault("use_merge", len(world.seed_candidate) > 1)
    selection = BestImprovement() if settings.pop("best_only", False) else AllImprovements()
    started = time.process_time()

    def record(state: Any) -> bool:
        scores = state.program_full_scores_val_set
        best, now = scores.index(max(scores)), adapter.waited + time.process_time() - started
        leaders.setdefault(best, (now, state.program_candidates[best]))
        return world.rollouts >= budget

    gepa.optimize(
        world.seed_candidate,
        world.train,
        validation,
        adapter=adapter,
        reflection_lm=adapter,
        stop_callbacks=record,
        selection_strategy=selection,
        seed=world.seed,
        logger=adapter,
        track_best_outputs=False,
        **settings,
    )
    return [(seconds, world.true_score(texts)) for seconds, texts in leaders.values()]


def sturdy_gepa_curve(spec: Spec, seed: int, budget: int, settings: dict[str, Any]) -> Curve:
    try:
        return gepa_curve(World(spec, seed), budget, settings)
    except ValueError:  # its merge raises when the common ancestor scores 0
        return gepa_curve(World(spec, seed), budget, settings | {"use_merge": False})


def mean_gepa_curve(
    family: str, seeds: Sequence[int], share: int, settings: dict[str, Any]
) -> Curve:
    spec = FAMILIES[family]
    path = CACHE / digest([spec, list(seeds), share, settings, "timing"])
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        runs = [sturdy_gepa_curve(spec, seed, share * spec.budget, settings) for seed in seeds]
        path.write_text(json.dumps(runs))
    curves = json.loads(path.read_text())
    return [
        (moment, fmean(c[max(0, bisect_right(c, [moment, 2]) - 1)][1] for c in curves))
        for moment in sorted(seconds for curve in curves for seconds, _ in curve)
    ]


def seconds_to(curve: Curve, mark: float) -> float:
    """When a curve first reaches the mark, between its two nearest points; else never."""
    for (then, before), (now, after) in pairwise(curve):
        if after >= mark:
            return then + (now - then) * max(0, mark - before) / (after - before)
    return math.inf


def main(seeds: Sequence[int]) -> dict[str, float]:
    print("seconds to the mark: gepa's defaults, ours | tuned gepa, parallel gepa, ours")
    ratios: dict[str, list[float]] = {"default": [], "tuned": [], "parallel": []}
    for family, spec in FAMILIES.items():
        if family == "flat":
            continue
        peers = {
            name: [mean_gepa_curve(family, seeds, 1 + (name == "parallel"), each) for each in grid]
            for name, grid in (PEERS | {"parallel": PARALLEL}).items()
        }
        start = peers["default"][0][0][1]
        marks = {n: start + 0.9 * (max(c[-1][1] for c in peers[n]) - start) for n in PEERS}
        marks["parallel"] = marks["tuned"]
        ours = [(0.0, start)]
        for budget in (int(share * spec.budget) for share in LADDER):
            if budget >= 2.5 * spec.validation and ours[-1][1] < max(marks.values()):
                points = [our_point(World(spec, seed), budget) for seed in seeds]
                ours.append((fmean(p[0] for p in points), fmean(p[1] for p in points)))
        theirs = {n: min(seconds_to(curve, marks[n]) for curve in peers[n]) for n in peers}
        own = {name: seconds_to(ours, mark) for name, mark in marks.items()}
        for name in ratios:
            if math.isfinite(theirs[name]):
                ratios[name].append(theirs[name] / own[name])
        print(
            f"{family:12} {theirs['default']:6.1f} {own['default']:5.1f} | "
            f"{theirs['tuned']:5.1f} {theirs['parallel']:5.1f} {own['tuned']:5.1f}",
            flush=True,
        )
    summary = {name: geometric_mean(values) for name, values in ratios.items()}
    print(" ".join(f"time_vs_{name}={value:.2f}" for name, value in summary.items()))
    return summary


if __name__ == "__main__":
    _, seeds = parse_with_seeds(argparse.ArgumentParser(description=__doc__))
    main(seeds)
