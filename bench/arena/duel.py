"""textopt's default optimizer against the `gepa` package, on the worlds of worlds.py.

    python duel.py [--seeds 20] [--first-seed 0] [--families head,noisy]

Both sides get the same worlds, rows and stand-in reflection model. Spend is counted by the
world, and scores are true expected accuracy on unseen rows. For each peer the mark is 90% of
the gain that the peer reaches on the full budget; a ratio is the peer's spend to reach that
mark over textopt's. Cost counts one reflection as 20 rollouts.
"""

from __future__ import annotations

import argparse
import asyncio
import hashlib
import inspect
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from worlds import FAMILIES, Spec, World

import textopt_core as textopt

CACHE = Path(tempfile.gettempdir()) / "textopt-arena-peers"
REFLECTION_COST = 20
LADDER = (1 / 8, 1 / 6, 1 / 4, 1 / 3, 1 / 2, 3 / 4, 1)
GREEDY = {"candidate_selection_strategy": "current_best"}
# "tuned" holds the three strongest of twelve settings tried (validation rows x minibatch x
# selector); each family is measured against whichever of them suits it best.
PEERS: dict[str, list[dict[str, Any]]] = {
    "default": [{}],
    "tuned": [
        GREEDY | {"reflection_minibatch_size": 16},
        GREEDY | {"reflection_minibatch_size": 8, "validation_rows": 50},
        GREEDY | {"reflection_minibatch_size": 8, "validation_rows": 30},
    ],
}

Entrant = Callable[[World, int], dict[str, str]]


class Point(NamedTuple):
    score: float
    rollouts: float
    cost: float


@dataclass
class Outcome:
    seed_score: float
    ours: list[Point]
    peers: dict[str, list[list[Point]]]

    def final(self, peer: str) -> float:
        return max(curve[-1].score for curve in self.peers[peer])

    def ratio(self, peer: str, axis: str) -> float:
        mark = self.seed_score + 0.9 * (self.final(peer) - self.seed_score)
        theirs = min(self._spend(curve, mark, axis) for curve in self.peers[peer])
        return theirs / self._spend(self.ours, mark, axis)

    def _spend(self, curve: list[Point], mark: float, axis: str) -> float:
        """Spend at which a curve first reaches the mark; ten times its last if it never does."""
        before = Point(self.seed_score, 0, 0)
        for point in curve:
            if point.score >= mark:
                share = (mark - before.score) / (point.score - before.score)
                return getattr(before, axis) + share * (
                    getattr(point, axis) - getattr(before, axis)
                )
            before = point
        return 10 * getattr(curve[-1], axis)


def textopt_options(
    world: World, budget: int, rollout_seconds: float = 0, reflection_seconds: float = 0
) -> dict[str, Any]:
    async def after(seconds: float, value: Any) -> Any:
        return await asyncio.sleep(seconds, value) if seconds else value

    async def run(candidate: dict[str, str], datum: dict[str, str]) -> tuple[str, float, str]:
        return await after(rollout_seconds, world.rollout(candidate, datum))

    async def score(datum: dict[str, str], output: tuple[str, float, str]) -> textopt.Score:
        return textopt.Score(output[1], feedback=output[2])

    async def reflect(prompt: str) -> str:
        return await after(reflection_seconds, world.reflect(prompt))

    return {
        "seed_candidate": world.seed_candidate,
        "adapter": textopt.FunctionAdapter(run=run, score=score),
        "training_set": world.train,
        "validation_set": world.validation,
        "reflect": reflect,
        "max_metric_calls": budget,
        "seed": world.seed,
        "run_dir": None,
        "progress": False,
    }


def textopt_default(world: World, budget: int) -> dict[str, str]:
    return textopt.optimize(**textopt_options(world, budget)).best_candidate


class GepaAdapter:
    propose_new_texts = None

    def __init__(self, world: World) -> None:
        self.world = world

    def evaluate(self, batch: list[Any], candidate: Any, capture_traces: bool = False) -> Any:
        from gepa.core.adapter import EvaluationBatch

        outputs, scores, notes = map(
            list, zip(*(self.world.rollout(candidate, r) for r in batch), strict=True)
        )
        return EvaluationBatch(outputs, scores, notes if capture_traces else None)

    def make_reflective_dataset(self, candidate: Any, batch: Any, components: list[str]) -> Any:
        return {name: [{"Feedback": note} for note in batch.trajectories] for name in components}

    def log(self, message: str) -> None:
        """Doubles as a silent logger."""


def _measure(world: World, candidate: dict[str, str]) -> Point:
    cost = world.rollouts + REFLECTION_COST * world.reflections
    return Point(world.true_score(candidate), world.rollouts, cost)


def _gepa_curve(world: World, validation_rows: int | None = None, **settings: Any) -> list[Point]:
    """gepa's search does not depend on its budget, so one run gives every rung."""
    import gepa

    curve: list[Point] = []

    def record(state: Any) -> bool:
        scores = state.program_full_scores_val_set
        while len(curve) < len(LADDER) and world.rollouts >= LADDER[len(curve)] * world.spec.budget:
            curve.append(_measure(world, state.program_candidates[scores.index(max(scores))]))
        return len(curve) == len(LADDER)

    adapter = GepaAdapter(world)
    gepa.optimize(
        world.seed_candidate,
        world.train,
        world.validation[:validation_rows],
        adapter=adapter,
        reflection_lm=world.reflect,
        stop_callbacks=record,
        use_merge=len(world.seed_candidate) > 1,
        seed=world.seed,
        logger=adapter,
        track_best_outputs=False,
        **settings,
    )
    return curve


def _peer_curve(world: World, settings: dict[str, Any]) -> list[Point]:
    """gepa's curve, kept on disk: it is deterministic, and slow to repeat."""
    source = "".join(inspect.getsource(inspect.getmodule(c)) for c in (World, type(world), Point))
    key = repr((version("gepa"), source, type(world).__name__, world.spec, world.seed, settings))
    path = CACHE / hashlib.sha256(key.encode()).hexdigest()
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        path.write_text(json.dumps(_gepa_curve(world, **settings)))
    return [Point(*point) for point in json.loads(path.read_text())]


def _our_curve(make: Callable[[], World], entrant: Entrant) -> list[Point]:
    curve = []
    for share in LADDER:
        world = make()
        budget = int(share * world.spec.budget)
        if budget < 2.5 * len(world.validation):
            continue
        curve.append(_measure(world, entrant(world, budget)))
        if world.rollouts > budget:
            raise SystemExit(f"overspent: {world.rollouts} rollouts on a budget of {budget}")
    return curve


def _mean(curves: list[list[Point]]) -> list[Point]:
    return [Point(*map(fmean, zip(*rung, strict=True))) for rung in zip(*curves, strict=True)]


def duel(
    families: dict[str, Spec],
    seeds: Sequence[int],
    entrant: Entrant = textopt_default,
    world_type: type[World] = World,
) -> dict[str, float]:
    """Print a row a family and return the summary figures."""
    print(f"{'family':12} seed  | gepa  tuned ours  | rollouts x (default, tuned) | cost x")
    outcomes, flat_loss = [], 0.0
    for name, spec in families.items():
        worlds = [world_type(spec, seed) for seed in seeds]
        outcome = Outcome(
            fmean(world.true_score(world.seed_candidate) for world in worlds),
            _mean([_our_curve(partial(world_type, spec, s), entrant) for s in seeds]),
            {
                peer: [_mean([_peer_curve(world_type(spec, s), kw) for s in seeds]) for kw in grid]
                for peer, grid in PEERS.items()
            },
        )
        finals = [*map(outcome.final, PEERS), outcome.ours[-1].score]
        line = f"{name:12} {outcome.seed_score:.3f} | " + " ".join(f"{x:.3f}" for x in finals)
        if finals[0] - outcome.seed_score < 0.02:  # no headroom: the job is to do no harm
            flat_loss = max(flat_loss, outcome.seed_score - min(p.score for p in outcome.ours))
        else:
            outcomes.append(outcome)
            for axis in ("rollouts", "cost"):
                line += " | " + " ".join(f"{outcome.ratio(peer, axis):5.2f}" for peer in PEERS)
        print(line, flush=True)
    summary = {"flat_loss": flat_loss}
    if outcomes:
        for axis in ("rollouts", "cost"):
            for peer in PEERS:
                summary[f"{axis}_vs_{peer}"] = geometric_mean(o.ratio(peer, axis) for o in outcomes)
        leads = [o.ours[-1].score - o.final("tuned") for o in outcomes]
        summary |= {"mean_lead": fmean(leads), "worst_lead": min(leads)}
    print(" ".join(f"{key}={value:.3f}" for key, value in summary.items()))
    return summary


def parse_with_seeds(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, range]:
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    return args, range(args.first_seed, args.first_seed + args.seeds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", default=",".join(FAMILIES))
    args, seeds = parse_with_seeds(parser)
    chosen = {name: FAMILIES[name] for name in args.families.split(",")}
    duel(chosen, seeds)
