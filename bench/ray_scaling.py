"""Two Ray workers against one on a CPU-bound metric, and the driver's limit in rollouts a second.

Run it on an idle machine with two cores or more: python bench/ray_scaling.py
Starting the cluster and the workers is not timed.
"""

import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import textopt_core as textopt
from textopt_ray import RayExecutor

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from ray_isolation import on_loopback


class Sweeps(textopt.Optimizer):
    """Times one sweep of the training rows, once every worker has started."""

    def __init__(self, workers, rows):
        self._workers, self._rows = workers, rows

    async def search(self, search):
        seen, warm_up = set(), search.training[self._rows :]
        while len(seen) < self._workers:
            batch, warm_up = warm_up[:16], warm_up[16:]
            assert batch, "A worker did not start."
            seen |= {each.output for each in await search.evaluate(search.seed, batch)}
            time.sleep(0.2)
        wall, cpu = time.perf_counter(), time.process_time()
        outcomes = await search.evaluate(search.seed, search.training[: self._rows])
        search.details.update(wall=time.perf_counter() - wall, cpu=time.process_time() - cpu)
        assert all(each.status == "scored" for each in outcomes)


def timed(workers, rows, additions):
    """Seconds on the clock, and of the driver's CPU, for a sweep with the journal on disk."""

    async def run(candidate, datum):
        return os.getpid()

    def score(datum, output):
        return sum(number * number for number in range(additions)) % 2

    with on_loopback(), TemporaryDirectory() as folder:
        details = textopt.optimize(
            seed_candidate={"system": "Count."},
            adapter=textopt.FunctionAdapter(run, score),
            executor=RayExecutor(workers=workers),
            optimizer=Sweeps(workers, rows),
            training_set=[{"number": number} for number in range(rows + 1000)],
            validation_set=[{"number": -1}],
            max_metric_calls=rows + 1001,
            run_dir=Path(folder),
            progress=False,
        ).details
    return details["wall"], details["cpu"]


if __name__ == "__main__":
    rows = 100
    one, two = (timed(workers, rows, 1_500_000)[0] for workers in (1, 2))
    print(f"CPU-bound metric, {1000 * one / rows:.0f} ms a rollout")
    print(f"  one worker {one:.2f} s, two workers {two:.2f} s: {one / two:.2f}x")

    rows = 4000
    wall, cpu = timed(2, rows, 0)
    print(f"Empty rollouts on two workers: {rows / wall:.0f} a second")
    print(
        f"  driver CPU {1e6 * cpu / rows:.0f} us each: one core carries {rows / cpu:.0f} a second"
    )
