"""The racing search with one mechanism off at a time, on all families with headroom, and on `flat`.

    python ablation.py [--seeds 20] [--first-seed 0]

Each figure is the change in mean true score, at a quarter of the budget and at all of it.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from contextlib import nullcontext
from statistics import fmean, stdev
from typing import Any
from unittest.mock import patch

import own_worlds
from duel import parse_with_seeds, textopt_default
from worlds import FAMILIES, World

from textopt_core.optimizers.racing import combining, optimizer, race, revising, scouting
from textopt_core.optimizers.racing.blame import Blame
from textopt_core.optimizers.racing.edits import Edit
from textopt_core.optimizers.racing.focus import Focus
from textopt_core.optimizers.racing.ledger import Ledger
from textopt_core.optimizers.racing.pruning import Pruner


async def nothing(*args: Any) -> None:
    return None


def every_failure(ledger: Ledger) -> list[Any]:
    return [entry for entry in ledger.failing() if not entry.stale]


SWITCHES = {
    "Persistent failures (reflect on any)": patch.object(Ledger, "persistent", every_failure),
    "Passes beside the failures": patch.object(scouting, "_PASSES_EACH", 0),
    "Blame (a random component)": patch.object(
        Blame, "culprit", lambda self, entry: self._search.rng.choice(self._search.instructions)
    ),
    "Separate edits (whole rewrites)": patch.object(
        revising, "edits_between", lambda name, old, new: [Edit(name, None, old, new)]
    ),
    "Rows near an edit (random rows)": patch.object(Ledger, "near", lambda *_: ([], False)),
    "Trimming of stray edits": patch.object(Focus, "keeps", lambda *_: True),
    "Trimming of edits that quote a row": patch.object(Focus, "_quotes", lambda *_: False),
    "Guard rows": patch.object(race, "_WAVES", 0),
    "Learned noise (fixed at 10%)": patch.object(Ledger, "noise", 0.1),
    "Weighing harm against other fixes": patch.object(race.Race, "_weigh_gains", nothing),
    "Combining by diff (the best child)": patch.object(combining, "_together", nothing),
    "Combining by the model": patch.object(revising.Reviser, "_merge_by_model", nothing),
    "Undoing harm": patch.object(Pruner, "undo_harm", nothing),
    "Pruning": patch.object(Pruner, "prune", nothing),
    "Evidence to leave the seed": patch.object(optimizer, "_ENOUGH_LEAD", 0.0),
}
WORLDS = [(name, World, spec) for name, spec in FAMILIES.items()] + [
    (name, own_worlds.OwnWorld, spec) for name, spec in own_worlds.FAMILIES.items()
]


def scores(seeds: Sequence[int], share: float) -> dict[str, list[tuple[float, int]]]:
    """For each family and seed, the true score and the length of the winner."""
    found: dict[str, list[tuple[float, int]]] = {}
    for name, kind, spec in WORLDS:
        for seed in seeds:
            world = kind(spec, seed)
            winner = textopt_default(world, int(share * spec.budget))
            length = sum(map(len, winner.values()))
            found.setdefault(name, []).append((world.true_score(winner), length))
    return found


def change(new: dict[str, Any], old: dict[str, Any], names: list[str]) -> tuple[float, float]:
    """The mean paired change and its standard error."""
    pairs = [a[0] - b[0] for name in names for a, b in zip(new[name], old[name], strict=True)]
    return fmean(pairs), stdev(pairs) / len(pairs) ** 0.5


def main(seeds: Sequence[int], only: str) -> None:
    print("| Off | Quarter budget | Full budget | Family that loses most | On flat | Length |")
    print("|---|---|---|---|---|---|")
    names, whole = [name for name, *_ in WORLDS if name != "flat"], []
    for label, switch in {"": nullcontext(), **SWITCHES}.items():
        if label and only not in label:
            continue
        with switch:
            runs = [scores(seeds, 1 / 4), scores(seeds, 1)]
        if not (whole := whole or runs) or not label:
            continue
        cells = [
            "{:+.3f} ± {:.3f}".format(*change(*p, names)) for p in zip(runs, whole, strict=True)
        ]
        by_family = {
            n: fmean(change(*p, [n])[0] for p in zip(runs, whole, strict=True)) for n in names
        }
        worst = min(by_family, key=by_family.__getitem__)
        new, old = (sum(run[1] for n in names for run in each[1][n]) for each in (runs, whole))
        flat = fmean(change(*pair, ["flat"])[0] for pair in zip(runs, whole, strict=True))
        cells += [f"{worst} {by_family[worst]:+.2f}", f"{flat:+.3f}", f"{new / old:.2f}x"]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="switches whose label holds this")
    args, seeds = parse_with_seeds(parser)
    main(seeds, args.only)
