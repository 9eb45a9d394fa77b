"""Prints the real duel's tables: python -m bench.real.table RESULTS.jsonl"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev

from bench.real.entrants import ENTRANTS
from bench.real.tasks import TASKS

PEERS = [("gepa", 400), ("gepa_tuned", 400), ("gepa", 1200)]


def read(path):
    """The results by entrant and budget, and then by task and seed. A rerun replaces a result."""
    results = defaultdict(dict)
    for line in Path(path).read_text().splitlines():
        result = json.loads(line)
        if "goal" not in result:
            results[result["entrant"], result["budget"]][result["task"], result["seed"]] = result
    order = list(ENTRANTS)
    return dict(sorted(results.items(), key=lambda item: (order.index(item[0][0]), item[0][1])))


def name(entrant):
    return f"`{entrant[0]}`" + (f", {entrant[1]:,}" if entrant[1] else "")


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines).replace("| --- ", "|---")


def scores(results):
    """Each task's mean test score over the seeds, with the winner's characters."""
    present = dict.fromkeys(task for runs in results.values() for task, _ in runs)
    tasks = [task for task in dict.fromkeys([*TASKS, *present]) if task in present]
    rows = []
    for entrant, runs in results.items():
        by_task = [[run for (task, _), run in runs.items() if task == each] for each in tasks]
        means = [fmean(run["score"] for run in own) for own in by_task if own]
        cells = [
            f"{fmean(r['score'] for r in own):.3f} ({fmean(r['characters'] for r in own):,.0f})"
            if own
            else ""
            for own in by_task
        ]
        rows.append([name(entrant), *cells, f"{fmean(means):.3f}" if all(by_task) else ""])
    return table(["Entrant, rollouts", *tasks, "Mean"], rows)


def leads(results):
    """Our entrants against each peer, on the tasks and seeds that both ran."""
    rows = []
    for entrant, ours in results.items():
        for peer in PEERS if entrant[0].startswith("textopt") else ():
            pairs = [
                (run, results[peer][key])
                for key, run in ours.items()
                if key in results.get(peer, ())
            ]
            if len(pairs) < 2:
                continue
            gains = [run["score"] - other["score"] for run, other in pairs]
            dollars, seconds = (
                sum(run["spend"][unit] for run, _ in pairs)
                / sum(other["spend"][unit] for _, other in pairs)
                for unit in ("dollars", "seconds")
            )
            lead = f"{fmean(gains):+.3f} ± {stdev(gains) / len(gains) ** 0.5:.3f}"
            rows.append(
                [
                    name(entrant),
                    name(peer),
                    str(len(pairs)),
                    lead,
                    f"{dollars:.2f}",
                    f"{seconds:.2f}",
                ]
            )
    return table(["Entrant", "Against", "Runs", "Lead", "Dollars", "Time"], rows)


def goals(path):
    """Each run that had a goal, an imbalanced draw or a seed of its own, beside that seed."""
    runs = (json.loads(line) for line in Path(path).read_text().splitlines())
    rows = {}
    for run in (run for run in runs if "goal" in run):
        key = (
            run["task"],
            name((run["entrant"], run["budget"])),
            json.dumps(run["goal"]),
            str(run["seed"]),
        )
        figures = (
            "{} {seed:.3f} to {winner:.3f} ({low:+.3f} to {high:+.3f})".format(figure, **values)
            for figure, values in run["figures"].items()
        )
        rows[key] = [*key, f"{run['seed_tokens']:,} to {run['tokens']:,}", "; ".join(figures)]
    heading = ["Task", "Entrant, rollouts", "Goal", "Seed", "Tokens", "Test (interval of the gain)"]
    return table(heading, rows.values()) if rows else ""


if __name__ == "__main__":
    results = read(sys.argv[1])
    print(scores(results), leads(results), goals(sys.argv[1]), sep="\n\n")
