"""The engine's side of `executor=`. Every message is pickled, but the worker is in this process."""

import asyncio
import contextvars
import pickle
import threading
import time
from collections import Counter
from contextlib import asynccontextmanager, nullcontext

import pytest

import textopt_core as textopt
from helpers import run
from textopt_core.engine.calls import worker as hosting
from textopt_core.testing import KeywordTask
from textopt_core.testing.stand_ins import ProviderError

KEY = "a-key-that-only-the-worker-has"


def copied(value):
    return pickle.loads(pickle.dumps(value))


class OneWorker:
    def __init__(self, factory=None, is_lost=lambda: False):
        self.factory, self.is_lost = factory, is_lost

    def open(self, host, adapter, concurrency):
        self.host, self.adapter = copied(host), adapter
        self.turn, self.is_started = asyncio.Lock(), False
        return nullcontext(self)

    @asynccontextmanager
    async def lease(self, check):
        async with self.turn:
            if not self.is_started:
                if cause := await self.host.start(self.factory or (lambda: self.adapter)):
                    raise textopt.SetupError(cause)
                self.is_started = True
            check()
            yield self.send

    async def send(self, message):
        if self.is_lost():
            raise textopt.TransientError("lost")
        answer = self.host.answer(copied(message))
        return copied(await asyncio.create_task(answer, context=contextvars.Context()))


class Idle(textopt.Optimizer):
    async def search(self, search):
        return None


def sweep(task, **changes):
    return run(task, optimizer=Idle(), test_set=None, **changes)


def unpicklable(error):
    error.lock = threading.Lock()
    return error


def troubled(where, error, times):
    """A task whose system or metric pays, and then raises, `times` times on one row."""
    task, calls = KeywordTask(validation=8), Counter()

    def through(name, function):
        async def call(*args):
            datum = args[name == "run"]
            calls[name, datum["text"]] += 1
            textopt.record_usage(name, 1, 1, cost_usd=1)
            if name == where and "#33" in datum["text"] and calls[name, datum["text"]] <= times:
                raise unpicklable(error)
            return await function(*args)

        return call

    return task, calls, {"run": through("run", task.run), "score": through("score", task.score)}


@pytest.mark.parametrize("where", ["run", "score"])
@pytest.mark.parametrize(
    ("error", "times"),
    [
        (ProviderError(429), 2),
        (ProviderError(503), 99),
        (ProviderError(400, "too long"), 99),
        (ValueError("invalid model of the world"), 99),
        (ConnectionError(), 1),
    ],
    ids=repr,
)
def test_failures_cost_and_score_what_they_do_in_process(where, error, times):
    seen = []
    for executor in (None, OneWorker()):
        task, calls, functions = troubled(where, error, times)
        events = []
        result = sweep(task, executor=executor, reporters=[events.append], **functions)
        outcomes = [each.outcome for each in events if hasattr(each, "outcome")]
        seen.append((result, calls, {o.row.id: (o.status, o.feedback) for o in outcomes}))
    assert seen[0] == seen[1]
    if where == "score":
        assert {count for (name, _), count in calls.items() if name == "run"} == {1}
    assert not executor.host._running


@pytest.mark.parametrize("where", ["run", "score"])
def test_retry_after_is_honoured(where):
    task, _, functions = troubled(where, ProviderError(429, retry_after=0.2), 1)
    started = time.monotonic()
    assert sweep(task, executor=OneWorker(), **functions).extra_attempts == 1
    assert time.monotonic() - started >= 0.2


@pytest.mark.parametrize("where", ["run", "score"])
@pytest.mark.parametrize("error", [ProviderError(401), SystemExit(3)], ids=repr)
def test_a_fatal_error_ends_the_run_and_its_usage_is_charged(where, error):
    task, calls, functions = troubled(where, error, 99)
    with pytest.raises(textopt.RunError, match=type(error).__name__) as raised:
        sweep(task, executor=OneWorker(), **functions)
    assert int(raised.value.result.usage.cost_usd) == calls.total()
    assert "in call" in raised.value.cause.__notes__[0]


def test_a_timed_out_attempt_is_charged_and_waiting_for_a_worker_is_not_timed(task):
    hung = []

    async def system(candidate, datum):
        output = await task.run(candidate, datum)
        if not hung:
            hung.append(datum)
            await asyncio.sleep(60)
        return output

    result = sweep(task, run=system, executor=OneWorker(), rollout_timeout=0.2)
    assert (result.extra_attempts, result.usage.model_calls) == (0, 16)
    assert result.candidates[0].failed == 1


def test_what_a_lost_worker_had_reported_is_charged(task, monkeypatch):
    monkeypatch.setattr(hosting, "REPORT_SECONDS", 0.01)
    doom, ended = [], asyncio.Event()

    async def system(candidate, datum):
        output = await task.run(candidate, datum)
        if len(task.rollouts) == 1:
            doom.append(True)
            await ended.wait()
        ended.set()
        return output

    result = sweep(task, run=system, executor=OneWorker(is_lost=lambda: doom and doom.pop()))
    assert (result.metric_calls, result.extra_attempts, result.usage.model_calls) == (16, 1, 17)


def test_rollouts_that_wait_for_a_worker_do_not_start_once_the_dollars_are_gone(task):
    @textopt.calls_model()
    async def dearer(candidate, datum):
        textopt.record_usage("task", cost_usd=0.01 * bool(task.rollouts))
        return await task.run(candidate, datum)

    result = sweep(task, run=dearer, executor=OneWorker(), max_cost_usd=0.025)
    assert (result.stop_reason, len(task.rollouts)) == ("max_cost_usd", 3)


@pytest.mark.parametrize("status", [400, 401, 503])
def test_the_workers_own_credentials_are_redacted(task, tmp_path, status):
    answered = []

    def adapter(*secrets):
        @textopt.calls_model(textopt.Model("m", reports_cost=True, secrets=secrets))
        def system(candidate, datum):
            if "#32" in datum["text"] and not answered:
                answered.append(datum)
                return f"I was given {KEY}"
            raise ProviderError(status, f"bad {KEY}")

        return textopt.FunctionAdapter(system, task.score)

    events, executor = [], OneWorker(lambda: adapter(KEY))
    try:
        sweep(
            task, adapter=adapter(), executor=executor, run_dir=tmp_path, reporters=[events.append]
        )
    except textopt.RunError as error:
        events += [error, error.cause, error.cause.__notes__]
    assert "I was given [redacted]" in repr(events)
    assert "bad [redacted]" in repr(events)
    assert KEY not in repr(events)
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: "a chain", "must return a textopt.Adapter, not str"),
        (lambda: textopt.FunctionAdapter(max, lambda datum, output: 1), "differs: the metric"),
    ],
)
def test_a_wrong_factory_ends_the_run_before_any_spend(task, factory, cause):
    with pytest.raises(textopt.RunError, match=cause) as raised:
        run(task, executor=OneWorker(factory))
    assert raised.value.result.usage.model_calls == 0


@pytest.mark.parametrize("executor", ["ray", OneWorker])
def test_what_is_no_executor_is_refused(task, executor):
    with pytest.raises(textopt.SetupError, match="executor must be"):
        run(task, executor=executor)
