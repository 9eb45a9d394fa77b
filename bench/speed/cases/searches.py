"""`optimize` on plain functions. The stand-ins' own time is included on every side."""

import asyncio
from functools import partial
from types import SimpleNamespace

import gepa

import textopt_core as textopt
from bench.speed import task
from bench.speed.tickets import feedback, reflect, tickets
from bench.speed.timing import OURS, case, new_name

search = partial(case, 300, 5_000, unit="rollouts", per="rollout")
WITH_DEMOS = {"seed_candidate": task.SEED | {"demos": ""}, "demo_components": ["demos"]}


class GepaAdapter:
    propose_new_texts = None

    def evaluate(self, batch, candidate, capture_traces=False):
        outputs = [task.run(candidate, row) for row in batch]
        pairs = list(zip(batch, outputs, strict=True))
        scores = [float(output == row["expected"]) for row, output in pairs]
        return gepa.EvaluationBatch(outputs, scores, pairs if capture_traces else None)

    def make_reflective_dataset(self, candidate, batch, components):
        records = [
            {"Inputs": row["text"], "Generated Outputs": output, "Feedback": feedback(row, output)}
            for row, output in batch.trajectories
        ]
        return dict.fromkeys(components, records)


def gepa_package(budget, run_dir=None):
    return gepa.optimize(
        task.SEED,
        *task.sets(budget),
        adapter=GepaAdapter(),
        reflection_lm=reflect,
        max_metric_calls=budget,
        run_dir=run_dir,
        logger=SimpleNamespace(log=lambda message: None),
    ).total_metric_calls


def ours(budget, **changes):
    options = task.options(budget, **changes)

    def optimize():
        result = textopt.optimize(**options)
        assert len(result.candidates) > 1, result
        return result.metric_calls

    return {OURS: optimize}


def beside_gepa(budget, **changes):
    stored = {"gepa, with a run folder": lambda: gepa_package(budget, new_name())}
    return ours(budget, **changes) | stored


@search()
def racing(budget):
    return beside_gepa(budget)


@search()
def racing_sync(budget):
    return beside_gepa(
        budget, adapter=textopt.FunctionAdapter(task.run, task.score), reflect=reflect
    )


@case(200, 20_000, unit="training rows", per="rollout")
def racing_with_demos(count):
    return ours(3_000, training_set=tickets(count), **WITH_DEMOS)


@search()
def aoptimize(budget):
    options = task.options(budget)
    return {OURS: lambda: asyncio.run(textopt.aoptimize(**options)).metric_calls}


@search(name="gepa")
def gepa_stored(budget):
    return beside_gepa(budget, optimizer=textopt.GepaOptimizer())


@search()
def gepa_unstored(budget):
    unstored = {"gepa, with no run folder": lambda: gepa_package(budget)}
    return ours(budget, optimizer=textopt.GepaOptimizer(), run_dir=None) | unstored


@search()
def simba(budget):
    return ours(budget, optimizer=textopt.SimbaOptimizer(), **WITH_DEMOS)


@search()
def opro(budget):
    return ours(budget, optimizer=textopt.OproOptimizer())


@search()
def mipro(budget):
    return ours(budget, optimizer=textopt.MiproOptimizer(), **WITH_DEMOS)


@search()
def bootstrap(budget):
    return ours(budget, optimizer=textopt.BootstrapSearchOptimizer(), **WITH_DEMOS)


@search()
def random_search(budget):
    return ours(budget, optimizer=textopt.RandomSearchOptimizer())


@search(per=None)
def resume(budget):
    """Of a finished run. textopt replays the search; gepa loads a pickle of its state."""
    sides = ours(budget, optimizer=textopt.GepaOptimizer(), run_dir=new_name())
    sides["gepa, on its own run folder"] = partial(gepa_package, budget, new_name())
    for finish in sides.values():
        finish()
    return sides
