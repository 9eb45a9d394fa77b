"""CPU time and peak memory of large runs, each at a tenth of its size and in full.

python -m bench.faults.large [case ...]

The models are stand-ins that cost almost nothing, so the figures are the library's own.
"""

import argparse
import multiprocessing
import random
import re
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import count

import textopt_core as textopt
from textopt_core.testing import KeywordTask


def noise(task, rollouts, optimizer=textopt.RacingOptimizer, padding=0):
    """Options for a search in which every proposal is new, and scores at random."""
    numbers = count()

    async def run(candidate, datum):
        return str(random.Random(candidate["system"] + datum["text"]).random()).ljust(padding)

    async def score(datum, output):
        return float(output[:24]) < 0.6

    async def reflect(prompt):
        return f"Route the ticket. Use rule {next(numbers)}."

    return task.options(
        run=run,
        score=score,
        reflect=reflect,
        optimizer=optimizer(),
        max_metric_calls=rollouts,
        seed_candidate={"system": "Route the ticket."},
        demo_components=[],
    )


def rules(size):
    """Each failing row waits for a rule of its own, so the prompt grows with the run."""
    task = KeywordTask(size // 5, 200, 200)

    async def run(candidate, datum):
        number = re.search(r"#(\d+):", datum["text"])[1]
        return int(number) % 5 > 0 or f" {number}." in candidate["system"]

    async def score(datum, output):
        return textopt.Score(output, None if output else f"Missed {datum['text']}")

    async def reflect(prompt):
        current = prompt.split("```")[1].strip()
        return f"```\n{current}\nMind {re.search(r'Missed Ticket #([0-9]+)', prompt)[1]}.\n```"

    return noise(task, size) | {"adapter": textopt.FunctionAdapter(run, score), "reflect": reflect}


def rollouts(size):
    return noise(KeywordTask(2_000, 200, 200), size, textopt.GepaOptimizer)


def rows(size):
    return noise(KeywordTask(size), 2_000) | {"validation_set": None, "test_set": None}


def validation_rows(size):
    return noise(KeywordTask(200, size, 200), 2 * size + 500)


def outputs(size):
    return noise(KeywordTask(2_000, 200, 200), size, textopt.GepaOptimizer, padding=10**6)


CASES = {
    "growing_prompt": (rules, 200_000),
    "rollouts_gepa": (rollouts, 200_000),
    "rows": (rows, 100_000),
    "validation_rows": (validation_rows, 100_000),
    "outputs": (outputs, 20_000),
    "outputs_no_folder": (outputs, 20_000),
}


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(case, size):
    options = CASES[case][0](size)
    with tempfile.TemporaryDirectory() as folder:
        memory, started = peak_mb(), time.process_time()
        run_dir = None if case.endswith("no_folder") else folder
        result = textopt.optimize(**options | {"run_dir": run_dir})
        seconds, grown = time.process_time() - started, peak_mb() - memory
    text = sum(len(record.texts["system"]) for record in result.candidates)
    return (
        f"{case:18} {size:>7,}: {result.metric_calls:>7,} rollouts, {text / 1e6:5.1f} MB proposed, "
        f"{seconds:5.1f} s of CPU, {grown:4.0f} MB above the data ({result.stop_reason})"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh_process:
        for case in parser.parse_args().cases:
            for size in (CASES[case][1] // 10, CASES[case][1]):
                print(fresh_process.submit(measure, case, size).result(), flush=True)
