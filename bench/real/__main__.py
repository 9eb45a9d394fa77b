"""Runs one entrant of the real duel on some tasks, and appends to OUT/results.jsonl.

    python -m bench.real textopt --data DATA --out OUT --model MODEL --reflect MODEL --seed 1
    python -m bench.real.table OUT/results.jsonl

DATA holds banking77-train.csv, banking77-test.csv and snips-restaurants.csv, each with the
columns text and label.
"""

import argparse
import asyncio
import json
from contextlib import closing
from pathlib import Path
from statistics import fmean

from bench.clock import SimulatedLoop
from bench.real import tasks
from bench.real.entrants import ENTRANTS
from bench.real.models import Models
from bench.real.session import Session

CLOCK_SEEDS = 5


def parse(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("entrant", choices=ENTRANTS)
    add("--tasks", default=",".join(tasks.TASKS), help="names, or folders with a task of your own")
    add("--data", type=Path, required=True)
    add("--out", type=Path, required=True)
    add("--model", required=True, help="the task model, by its LiteLLM name")
    add("--api-base", help="the task model's endpoint")
    add("--send-choices", action="store_true", help="tell model_server.py the allowed answers")
    add("--reflect", help="the reflection model, by its LiteLLM name")
    add("--reflect-api-base", help="the reflection model's endpoint")
    add("--relay", type=Path, help="a folder through which reflections are answered instead")
    add("--budget", type=int, default=400)
    add("--seed", type=int, default=0)
    add("--test-rows", type=int, default=150)
    return parser.parse_args(argv)


def results(args, task, models, loop):
    """The entrant runs once for real, and again from the stored replies on the simulated clock."""

    def run(loop, clock_seed=None):
        session = Session(task, models, args.seed, args.test_rows, clock_seed)
        return session, list(ENTRANTS[args.entrant](session, loop, args.budget))

    session, entries = run(loop)
    timed = []
    for clock_seed in range(CLOCK_SEEDS):
        with closing(SimulatedLoop()) as simulated:
            timed.append(run(simulated, clock_seed)[1])
    for entry, *replays in zip(entries, *timed, strict=True):
        traces = loop.run_until_complete(session.rollouts(entry.texts, session.test, entry.demos))
        scores = [task.metric(row, v[-1])[0] for row, v in zip(session.test, traces, strict=True)]
        written = "".join(entry.texts.values())
        demos = [text for each in (entry.demos or {}).values() for demo in each for text in demo]
        yield entry._asdict() | {
            "spend": entry.spend._asdict() | {"seconds": fmean(r.spend.seconds for r in replays)},
            "score": fmean(scores),
            "characters": len(written) + sum(map(len, demos)),
            "rules_lost": sum(rule not in written for rule in task.untested),
        }


def main(args):
    args.out.mkdir(parents=True, exist_ok=True)
    models = Models(args)
    with asyncio.Runner() as runner:
        for name in args.tasks.split(","):
            heading = {"task": Path(name).name, "entrant": args.entrant, "seed": args.seed}
            for result in results(args, tasks.load(name, args.data), models, runner.get_loop()):
                winner = {key: result.pop(key) for key in ("texts", "demos")}
                for file_name, fields in (("results", result), ("winners", result | winner)):
                    with open(args.out / f"{file_name}.jsonl", "a") as file:
                        file.write(json.dumps(heading | fields) + "\n")
                print(heading | result, flush=True)


if __name__ == "__main__":
    main(parse())
