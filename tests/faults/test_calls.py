"""Odd things that one call can do, and many calls at once."""

import asyncio
import gc
import json
import os
import threading
import urllib.error

import pytest
from openai import AsyncOpenAI

import textopt_core as textopt
from helpers import OPTIMIZERS, codes, run
from textopt_core.engine.providers.failures import Fault, classify
from textopt_core.testing import KeywordTask, ProviderError
from virtual_time import optimize_in_virtual_time


def error_with(**fields):
    error = Exception()
    vars(error).update(fields)
    return error


QUOTA = "You exceeded your current quota, please check your plan and billing details."


@pytest.mark.parametrize(
    ("error", "fault"),
    [
        (error_with(response={"ResponseMetadata": {"HTTPStatusCode": 429}}), Fault.TRANSIENT),
        (error_with(response={"ResponseMetadata": {"HTTPStatusCode": 403}}), Fault.FATAL),
        (error_with(code=503, status="UNAVAILABLE"), Fault.TRANSIENT),
        (ValueError({"message": "Provider returned error", "code": 502}), Fault.TRANSIENT),
        (urllib.error.URLError(ConnectionRefusedError()), Fault.TRANSIENT),
        (ProviderError(429, QUOTA), Fault.FATAL),
        (ProviderError(429, f"{QUOTA}\nSee gemini-api/docs/rate-limits."), Fault.TRANSIENT),
        (json.JSONDecodeError("The model wrote no JSON", "", 0), Fault.SYSTEM),
    ],
)
def test_whose_fault_with_other_clients(error, fault):
    assert classify(error) is fault


def test_a_call_that_is_billed_after_its_time_out_is_charged(task):
    retried, billed, turns = threading.Event(), threading.Event(), iter(range(10**6))

    def system(candidate, datum):
        if next(turns) == 0:
            retried.wait(60)
            textopt.record_usage("task", cost_usd=100)
            billed.set()
        retried.set()
        billed.wait(60)
        return "billing"

    declared = textopt.calls_model()(system)
    result = run(task, run=declared, rollout_timeout=0.1, concurrency=1, max_cost_usd=50)
    assert (result.stop_reason, result.usage.cost_usd) == ("max_cost_usd", 100)


@pytest.mark.parametrize(
    "usage", [{"input_tokens": None}, {"cost_usd": float("nan")}, {"cost_usd": -1.0}]
)
def test_usage_that_makes_no_sense_is_an_unknown_price(task, usage):
    async def system(candidate, datum):
        textopt.record_usage("task", **usage)
        return await task.run(candidate, datum)

    result = run(task, run=system, max_metric_calls=40)
    assert (result.seed_score, result.usage.cost_usd) == (2 / 16, None)


def test_a_number_too_long_to_print_is_still_scored(task):
    result = run(task, run=lambda *_: 10**5000, score=lambda datum, n: n > 0, max_metric_calls=40)
    assert result.seed_score == 1


@pytest.mark.parametrize("wrap", ["{}\n{}", '{}"{}', "{}\\{}", "{}é{}", "{}{}\n"])
def test_a_secret_is_hidden_however_it_is_escaped(task, tmp_path, monkeypatch, wrap):
    secret = wrap.format("first0half", "second0half")
    monkeypatch.setenv("ACME_SECRET", secret)

    async def system(candidate, datum):
        if "refund" in datum["text"]:
            raise KeyError(secret)
        return {"plain": secret.strip(), "nested": json.dumps(secret)}

    run(task, run=system, run_dir=tmp_path, max_metric_calls=40)
    stored = (tmp_path / "journal.sqlite").read_bytes()
    assert b"[redacted]" in stored and b"second0half" not in stored


def slow(task, seconds_to_reflect):
    """The task's models, with a second for each rollout."""

    async def system(candidate, datum):
        return await asyncio.sleep(1, await task.run(candidate, datum))

    async def reflect(prompt):
        return await asyncio.sleep(seconds_to_reflect, await task.reflect(prompt))

    return {"run": system, "reflect": reflect}


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda kind: kind.__name__)
def test_a_time_cap_is_overrun_by_at_most_one_call(optimizer):
    task = KeywordTask()

    caps = {"max_metric_calls": None, "max_seconds": 40, "concurrency": 4, "test_set": None}
    options = task.options(**slow(task, 2), optimizer=optimizer(), **caps)
    result, seconds = optimize_in_virtual_time(**options)
    assert seconds <= 40 + 2 and result.best_score > result.seed_score


@pytest.mark.parametrize("cap", range(40, 100, 6))
def test_slow_reflections_do_not_take_the_time_of_the_last_sweep(task, cap):
    options = task.options(**slow(task, 25), frozen=["demos"], test_set=None)
    result, seconds = optimize_in_virtual_time(**options, max_seconds=cap)
    assert seconds <= cap and result.best_score > result.seed_score


@pytest.mark.parametrize("cents", range(60, 100, 6))
def test_dear_reflections_do_not_take_the_dollars_of_the_last_sweep(task, cents):
    @textopt.calls_model()
    async def reflect(prompt):
        textopt.record_usage("teacher", cost_usd=0.15)
        return task.revise(prompt)

    options = task.options(reflect=reflect, frozen=["demos"], max_metric_calls=300)
    result = textopt.optimize(**options, max_cost_usd=cents / 100)
    assert result.test_gain > 0 and result.test_gain.rows == 16
    assert result.usage.cost_usd + result.test_usage.cost_usd <= cents / 100


def test_a_time_cap_added_on_resume_still_saves_time_for_the_last_sweep(tmp_path):
    task = KeywordTask(validation=32)

    async def refused(prompt):
        raise ProviderError(401)

    options = task.options(**slow(task, 0), run_dir=tmp_path, concurrency=1, frozen=["demos"])
    with pytest.raises(textopt.RunError):
        optimize_in_virtual_time(**options | {"reflect": refused})
    result, _ = optimize_in_virtual_time(**options | {"max_seconds": 70})
    assert result.best_score > result.seed_score


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda kind: kind.__name__)
def test_the_metric_is_called_once_a_rollout_and_no_split_borrows_a_score(task, optimizer):
    graded = []

    async def score(datum, output):
        graded.append(datum)
        return float(datum in task.training_set[::2])

    result = run(task, score=score, optimizer=optimizer(), max_metric_calls=120)
    assert len(graded) == len(task.rollouts) == result.metric_calls + result.test_metric_calls
    assert {record.score for record in result.candidates} <= {0, None}
    assert result.test_score == 0


@pytest.mark.parametrize("optimizer", [textopt.RacingOptimizer, textopt.GepaOptimizer])
def test_a_seed_that_is_mostly_right_still_has_its_failures_read(task, optimizer):
    rules = (f"Send {r['text'].split()[-1]} tickets to {r['expected']}." for r in task.rows(7))
    seed = {"system": "\n".join(rules), "demos": ""}
    options = {"seed_candidate": seed, "frozen": ["demos"], "max_metric_calls": 10**5}
    result = run(task, optimizer=optimizer(), **options)
    assert (result.seed_score, result.best_score) == (7 / 8, 1)
    assert "about freeze belongs" in task.prompts[0]
    assert result.stop_reason == "no_failures" and not codes(result)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts sockets in /proc")
def test_256_calls_in_flight_leave_no_thread_socket_or_task(server, tmp_path):
    task, together = KeywordTask(validation=32 + 256), threading.Barrier(256, timeout=60)

    def respond(request):
        if len(server.requests) > 32:  # a sweep tries 32 rows first
            together.wait()
        return "billing"

    class SeedOnly(textopt.Optimizer):
        async def search(self, search):
            return None

    async def main():
        async with AsyncOpenAI(base_url=server.base_url, api_key="none", max_retries=0) as client:

            async def system(candidate, datum):
                turns = [{"role": "user", "content": datum["text"]}]
                return await client.chat.completions.create(model="m", messages=turns)

            options = task.options(run=system, score=lambda datum, output: 1, test_set=None)
            options |= {"optimizer": SeedOnly(), "max_metric_calls": 600, "run_dir": tmp_path}
            result = await textopt.aoptimize(**options, concurrency=256)
            assert len(asyncio.all_tasks()) == 1
            return result

    gc.collect()
    server.respond, threads = respond, set(threading.enumerate())
    files = len(os.listdir("/proc/self/fd"))
    result = asyncio.run(main())
    assert (result.metric_calls, result.extra_attempts) == (288, 0)
    for thread in set(threading.enumerate()) - threads:
        assert not thread.name.startswith("textopt")
        thread.join(60)  # the server's, which end as their connections close
    assert len(os.listdir("/proc/self/fd")) <= files
