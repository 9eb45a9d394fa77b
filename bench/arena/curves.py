"""Plots score against spend for each family, and prints the length of each side's final prompt.

python curves.py OUT.png [--seeds 20] [--first-seed 0]
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from functools import partial
from statistics import fmean

import matplotlib.pyplot as plt
from duel import PEERS, _mean, _our_curve, _peer_curve, parse_with_seeds, textopt_default
from worlds import FAMILIES, World

COLOURS = {"textopt": "#0072b2", "gepa, tuned": "#d55e00", "gepa, default": "#777777"}


class Measuring(World):
    """Reports a candidate's characters in place of its score, which no search reads."""

    def true_score(self, candidate: dict[str, str]) -> float:
        return sum(map(len, candidate.values()))


def main(path: str, seeds: Sequence[int]) -> None:
    figure, axes = plt.subplots(2, 3, figsize=(10, 5.5), sharey=True, layout="constrained")
    print("final characters: family, gepa's defaults, tuned gepa, ours")
    for axis, (family, spec) in zip(axes.flat, FAMILIES.items(), strict=False):
        curves = {
            "textopt": _mean([_our_curve(partial(World, spec, s), textopt_default) for s in seeds])
        }
        lengths = []
        for peer, grid in PEERS.items():
            tried = [(_mean([_peer_curve(World(spec, s), kw) for s in seeds]), kw) for kw in grid]
            curves[f"gepa, {peer}"], best = max(tried, key=lambda each: each[0][-1].score)
            lengths.append(fmean(_peer_curve(Measuring(spec, s), best)[-1].score for s in seeds))
        worlds = [Measuring(spec, seed) for seed in seeds]
        lengths.append(fmean(w.true_score(textopt_default(w, spec.budget)) for w in worlds))
        print(f"{family:12}", *(f"{length:6.0f}" for length in lengths), flush=True)
        start = fmean(World(spec, s).true_score(worlds[0].seed_candidate) for s in seeds)
        for name, curve in curves.items():
            points = [(0, start), *((point.rollouts, point.score) for point in curve)]
            axis.plot(*zip(*points, strict=True), marker=".", color=COLOURS[name], label=name)
        axis.set_title(family)
        axis.spines[["top", "right"]].set_visible(False)
    axes.flat[0].legend(frameon=False)
    figure.supxlabel("Rollouts spent")
    figure.supylabel("True score (simulated)")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    args, seeds = parse_with_seeds(parser)
    main(args.path, seeds)
