"""The budget goes to searching, there is always something to return, and calls overlap."""

import asyncio
import random
from dataclasses import replace

import pytest

import textopt_core as textopt
from helpers import OPTIMIZERS, codes
from textopt_core.testing import KeywordTask, ProviderError
from virtual_time import optimize_in_virtual_time

NO_DEMOS = {"frozen": ["demos"]}


def unsplit(task, **changes):
    return task.options(validation_set=None, test_set=None, **changes)


def validated(result):
    return [record for record in result.candidates[1:] if record.status == "validated"]


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_dollar_cap_sizes_the_splits_and_mostly_goes_to_the_search(kind):
    task, started = KeywordTask(training=1_000), []
    result = textopt.optimize(
        **unsplit(task, optimizer=kind(), max_metric_calls=None, max_cost_usd=0.4),
        reporters=[started.append],
    )
    sizes = result.split_sizes
    assert result.best_id and result.test_gain.rows == sizes["test"]
    assert 0.001 * (sizes["validation"] + 2 * sizes["test"]) < 0.4 / 2
    assert {name: len(rows) for name, rows in started[0].splits.items()} == sizes


def test_a_resume_keeps_the_fitted_splits(tmp_path):
    task = KeywordTask(training=1_000)
    options = unsplit(task, max_metric_calls=None, max_cost_usd=0.4, run_dir=tmp_path)
    first, paid = textopt.optimize(**options), len(task.rollouts)
    assert textopt.optimize(**options) == first and len(task.rollouts) == paid
    assert textopt.optimize(**options | {"max_cost_usd": 4}).split_sizes == first.split_sizes


def test_a_time_cap_sizes_the_validation_set():
    task = KeywordTask(training=1_000)

    async def slow(candidate, row):
        return await asyncio.sleep(5, await task.run(candidate, row))

    options = unsplit(task, run=slow, max_metric_calls=None, max_seconds=80, **NO_DEMOS)
    result, _ = optimize_in_virtual_time(**options)
    assert result.best_id and result.split_sizes["validation"] < 50


def test_a_cap_that_cannot_pay_for_a_comparison_ends_the_run_after_one_rollout(task):
    result = textopt.optimize(**task.options(max_cost_usd=0.015))
    assert len(task.rollouts) == 1 and "budget_too_small" in codes(result)


@pytest.mark.parametrize("cap", [0.02, 0.05, 0.2])
def test_candidates_far_dearer_than_the_seed_are_still_validated(cap):
    task = KeywordTask(training=1_000)

    @textopt.calls_model("small")
    async def run(candidate, row):
        textopt.record_usage("small", len(candidate["system"]) // 4 + 20, 1)
        return task.answer(candidate["system"], {}, row["text"])

    @textopt.calls_model()
    async def wordy(prompt):
        return task.revise(prompt).removesuffix("````") + f"{len(prompt)} " * 600 + "\n````"

    prices = {"small": textopt.Price(0.25, 2)}
    caps = {"max_metric_calls": None, "max_cost_usd": cap, "prices": prices}
    result = textopt.optimize(**unsplit(task, run=run, reflect=wordy, **caps, **NO_DEMOS))
    assert validated(result) and result.usage.cost_usd + result.test_usage.cost_usd < 1.1 * cap


@pytest.mark.parametrize("cap", [0.35, 0.5, 0.8])
def test_dear_reflections_leave_enough_for_a_validation_and_the_test(task, cap):
    @textopt.calls_model()
    async def dear(prompt):
        textopt.record_usage("teacher", cost_usd=0.1)
        return task.revise(prompt)

    options = task.options(reflect=dear, max_metric_calls=None, max_cost_usd=cap, **NO_DEMOS)
    result = textopt.optimize(**options)
    assert result.best_id and result.test_gain.rows == 16
    assert result.usage.cost_usd + result.test_usage.cost_usd <= cap


def test_a_search_that_would_spend_everything_on_training_rows_has_a_candidate_validated():
    class Careless(textopt.Optimizer):
        async def search(self, search):
            texts = {"system": "Route the ticket. Send crash tickets to bugs."}
            await search.evaluate(search.derive([search.seed], texts, "test"), search.training)

    options = KeywordTask(training=500).options(optimizer=Careless(), max_metric_calls=None)
    result = textopt.optimize(**options, max_cost_usd=0.2)
    assert (result.best_id, result.stop_reason) == (1, "max_cost_usd")


@pytest.mark.parametrize("budget", [400, 600, 3_000])
def test_the_first_gain_shows_early_and_an_interrupt_returns_it(budget):
    task, events = KeywordTask(training=2_000), []

    async def score(row, output):  # one row in three always fails, so the search goes on
        return textopt.Score(0.0) if len(row["text"]) % 3 == 0 else await task.score(row, output)

    async def run(candidate, row):
        if len(task.rollouts) == int(0.65 * budget):
            raise KeyboardInterrupt
        return await task.run(candidate, row)

    options = unsplit(task, run=run, score=score, max_metric_calls=budget, **NO_DEMOS)
    result = textopt.optimize(**options, reporters=[events.append])
    leaders = [e.record.id for e in events if isinstance(e, textopt.events.LeaderChanged)]
    assert result.best_id == leaders[-1] != 0


class Branches(textopt.Optimizer):
    """Three lineages at once, whose steps draw on the shared generator and the budget."""

    async def search(self, search):
        async def branch():
            parent = search.seed
            while search.remaining() >= 60:
                outcomes = await search.evaluate(parent, search.rng.sample(search.training, 3))
                [child] = await search.propose(textopt.Revision(parent, "system", outcomes))
                if not child:
                    return
                await search.validate(parent := child)

        await asyncio.gather(branch(), branch(), asyncio.gather(branch()))


def branching(task, dice, **changes):
    def delayed(function):
        async def call(*args):
            await asyncio.sleep(dice.choice([0, 0, 1, 20]))
            return await function(*args)

        return call

    run = delayed(changes.pop("run", task.run))
    options = task.options(run=run, reflect=delayed(task.reflect), optimizer=Branches(), **changes)
    return optimize_in_virtual_time(**options | {"max_metric_calls": 200})


def test_what_a_search_awaits_together_overlaps_and_gives_one_result():
    runs = [branching(KeywordTask(), random.Random(n), concurrency=64) for n in range(4)]
    serial, seconds = branching(KeywordTask(), random.Random(0), concurrency=1)
    assert all(result == serial for result, _ in runs) and len(serial.candidates) > 6
    assert max(taken for _, taken in runs) < seconds / 4


@pytest.mark.parametrize("fails_at", [20, 45, 80, 120])
def test_overlapping_calls_resume_to_the_same_result(tmp_path, fails_at):
    task, (unbroken, _) = KeywordTask(), branching(KeywordTask(), random.Random(0))

    async def breaking(candidate, row):
        if len(task.rollouts) == fails_at:
            raise ProviderError(401)
        return await task.run(candidate, row)

    with pytest.raises(textopt.RunError):
        branching(task, random.Random(1), run=breaking, run_dir=tmp_path)
    resumed, _ = branching(task, random.Random(2), run_dir=tmp_path, same_system=True)
    assert replace(resumed, extra_attempts=0) == unbroken
    assert len(task.rollouts) == unbroken.metric_calls + unbroken.test_metric_calls


def test_the_default_search_has_few_waits_in_a_row():
    task = KeywordTask(training=800)

    async def run(candidate, row):
        return await asyncio.sleep(1, await task.run(candidate, row))

    async def reflect(prompt):
        return task.revise(prompt).removesuffix("````") + f"Note {len(prompt)}.\n````"

    options = unsplit(
        task, run=run, reflect=reflect, max_metric_calls=600, concurrency=1_000, **NO_DEMOS
    )
    result, seconds = optimize_in_virtual_time(**options)
    assert result.best_id and seconds <= 6
