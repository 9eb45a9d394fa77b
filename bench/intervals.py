"""How often the 95% interval of `test_gain` covers the true gain. All scores are simulated.

python bench/intervals.py [--runs 2000] [--searches 200]
"""

import argparse
import random
from statistics import fmean

import textopt_core as textopt
from textopt_core.measurement.figures import Figures
from textopt_core.measurement.scale import Scale

SIZES = (20, 30, 50, 100, 200)


def pass_fail(win, loss):
    """The winner mends a share of the rows and breaks another."""

    def draw(rng):
        same = (1 - win - loss) / 2
        return rng.choices([(0, 1), (1, 0), (0, 0), (1, 1)], [win, loss, same, same])[0]

    return draw, win - loss


def grades(before, after):
    """A judge's five grades, drawn apart for the seed and the winner."""
    levels = [0, 0.25, 0.5, 0.75, 1]

    def draw(rng):
        return rng.choices(levels, before)[0], rng.choices(levels, after)[0]

    return draw, fmean(levels, after) - fmean(levels, before)


def continuous(lift, noise, collapse=0.0):
    """Each row has its own difficulty. On a share of them the winner falls to 0."""

    def draw(rng):
        level = rng.uniform(0.4, 0.7)
        old, new = (level + rng.uniform(-noise, noise) for _ in range(2))
        return old, 0 if rng.random() < collapse else new + lift

    return draw, (1 - collapse) * (0.55 + lift) - 0.55


SCENARIOS = {
    "pass/fail, no gain, few rows differ": pass_fail(0.03, 0.03),
    "pass/fail, no gain, many differ": pass_fail(0.25, 0.25),
    "pass/fail, +0.05, no losses": pass_fail(0.05, 0),
    "pass/fail, +0.2": pass_fail(0.3, 0.1),
    "pass/fail, +0.3, no losses": pass_fail(0.3, 0),
    "pass/fail, +0.8": pass_fail(0.82, 0.02),
    "grades, no gain": grades([1, 2, 3, 2, 1], [1, 2, 3, 2, 1]),
    "grades, +0.26, skewed": grades([1, 2, 3, 2, 1], [1, 0, 1, 3, 5]),
    "continuous, no gain": continuous(0, 0.2),
    "continuous, +0.1": continuous(0.1, 0.1),
    "continuous, no gain, rare collapses": continuous(0.55 / 0.95 - 0.55, 0.02, 0.05),
}


def simulate(scenario, size, runs):
    """The shares of runs whose interval covers the truth, and that claim a gain.

    No score range is declared, so the scale is learned from the test scores alone.
    """
    (draw, truth), rng = SCENARIOS[scenario], random.Random(f"{scenario} {size}")
    rows = [textopt.Row(str(number), "test", None) for number in range(size)]
    gains, groups = [], {row.id: row.id for row in rows}
    for _ in range(runs):
        pairs = [tuple(textopt.Outcome(row, "scored", s) for s in draw(rng)) for row in rows]
        scale = Scale(None)
        scale.observe(outcome for pair in pairs for outcome in pair)
        gains.append(Figures(list(zip(*pairs, strict=True)), scale).gain(1, groups))
    return fmean(g.low <= truth <= g.high for g in gains), fmean(g.significant for g in gains)


def search_in_vain(seed, size):
    """A whole run in which no text matters, so whatever wins validation wins by luck."""

    async def run(candidate, row):
        return random.Random(f"{seed} {candidate['text']} {row}").random() < 0.5

    async def score(row, output):
        return output

    async def reflect(prompt):
        return f"Try {random.Random(prompt).random()}."

    return textopt.optimize(
        seed_candidate={"text": "Try."},
        adapter=textopt.FunctionAdapter(run, score),
        training_set=range(20),
        validation_set=range(20, 40),
        test_set=range(40, 40 + size),
        reflect=reflect,
        optimizer=textopt.GepaOptimizer(),
        max_metric_calls=200,
        seed=seed,
        run_dir=None,
        progress=False,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--searches", type=int, default=200)
    options = parser.parse_args()
    print("| Coverage (false claims) | " + " | ".join(f"{size} rows" for size in SIZES) + " |")
    print("|---" * (len(SIZES) + 1) + "|")
    coverages, claims = [], []
    for name, (_, truth) in SCENARIOS.items():
        cells = []
        for size in SIZES:
            covered, claimed = simulate(name, size, options.runs)
            is_null = abs(truth) < 1e-9
            coverages.append(covered)
            claims += [claimed] * is_null
            cells.append(f"{covered:.1%}" + f" ({claimed:.1%})" * is_null)
        print(f"| {name} | {' | '.join(cells)} |")
    for size in (SIZES[0], SIZES[-1]):
        results = [search_in_vain(seed, size) for seed in range(options.searches)]
        fitted = fmean(result.best_score > result.seed_score for result in results)
        claims.append(fmean(result.test_gain.significant for result in results))
        print(
            f"\nWhole searches with nothing to gain, {size} test rows: {fitted:.0%} beat the seed "
            f"on validation, {claims[-1]:.1%} claim a gain."
        )
    print(f"\nLowest coverage {min(coverages):.1%}; most false claims {max(claims):.1%}.")
    return min(coverages) < 0.93 or max(claims) > 0.05


if __name__ == "__main__":
    raise SystemExit(main())
