"""Time limits, errors that are the row's own, and outages that look like them."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
from collections import Counter

import httpx
import pytest

import textopt_core as textopt
from helpers import codes, run
from textopt_core.engine.calls import retries
from textopt_core.testing import KeywordTask, ProviderError
from virtual_time import optimize_in_virtual_time

ROWS = [{"n": n, "expected": "a"} for n in range(60)]


def outcomes(system, score=None, **options):
    adapter = textopt.FunctionAdapter(system, score or textopt.ExactMatch())
    done = textopt.evaluate({"s": "a"}, adapter=adapter, rows=ROWS, **{"run_dir": None} | options)
    return done["candidate"].outcomes


def with_status(status, found):
    return [each.row.datum["n"] for each in found if each.status == status]


def test_a_row_past_the_time_limit_is_run_once_and_has_failed():
    runs = Counter()

    async def system(texts, row):
        runs[row["n"]] += 1
        return await asyncio.sleep(60 * (row["n"] >= 50), "a")

    found = outcomes(system, rollout_timeout=0.3)
    assert with_status("failed", found) == list(range(50, 60))
    assert {runs[n] for n in range(50, 60)} == {1}
    assert "time limit of 0.3 seconds" in found[-1].feedback


def test_waiting_for_a_rate_limited_judge_is_outside_the_time_limit(task):
    refused = set()

    async def judge(row, output):
        if row["text"] not in refused:
            refused.add(row["text"])
            raise ProviderError(429, retry_after=30)
        return await task.score(row, output)

    result, _ = optimize_in_virtual_time(**task.options(score=judge, rollout_timeout=5))
    assert (result.seed_score, result.candidates[0].failed) == (2 / 16, 0)


def from_a_tool(status):
    request = httpx.Request("GET", "https://shop.invalid/cars/model-y")
    return httpx.HTTPStatusError("No.", request=request, response=httpx.Response(status))


class AuthenticationError(Exception):
    """As a payment service's SDK has it."""


@pytest.mark.parametrize(
    "error",
    [
        *map(from_a_tool, (401, 403, 404, 500)),
        subprocess.TimeoutExpired("generated.py", 5),
        TimeoutError(),
        AuthenticationError(),
        ProviderError(403),
    ],
    ids=repr,
)
@pytest.mark.parametrize("bad", [[45], range(20, 60)], ids=["one row", "most rows"])
def test_an_error_that_depends_on_the_row_fails_it_and_the_run_goes_on(error, bad):
    async def system(texts, row):
        if row["n"] in bad:
            raise error
        return "a"

    assert with_status("failed", outcomes(system)) == list(bad)


def test_rows_that_the_provider_never_answers_are_lost_and_the_run_goes_on():
    async def system(texts, row):
        if row["n"] >= 20:
            raise ProviderError(504)
        return "a"

    assert with_status("lost", outcomes(system)) == list(range(20, 60))


@pytest.mark.parametrize("where", ["system", "score"])
@pytest.mark.parametrize(
    ("error", "good_calls"),
    [
        (ProviderError(400, "The account is on hold."), 10),
        (ProviderError(400, "The account is on hold."), 59),
        (from_a_tool(401), 40),
        (sqlite3.OperationalError("The database is locked."), 40),
    ],
    ids=repr,
)
def test_an_error_that_meets_every_call_is_stored_for_no_row(tmp_path, where, error, good_calls):
    calls = []

    async def flaky(*args):
        calls.append(args)
        if len(calls) > good_calls:
            raise error
        return {"system": "a", "score": 1}[where]

    parts = {"system": lambda texts, row: "a", where: flaky, "run_dir": tmp_path}
    with pytest.raises(textopt.RunError) as caught:
        outcomes(**parts)
    assert caught.value.cause is error
    good_calls = 10**6
    assert len(with_status("scored", outcomes(**parts, same_system=True))) == 60


def test_an_outage_in_the_seeds_validation_is_stored_for_no_row(task, tmp_path):
    async def system(candidate, row):
        if len(task.rollouts) >= 4:
            raise sqlite3.OperationalError("The database is locked.")
        return await task.run(candidate, row)

    with pytest.raises(textopt.RunError, match="keeps failing"):
        run(task, run=system, run_dir=tmp_path)
    assert not task.prompts
    assert run(task, run_dir=tmp_path, same_system=True).candidates[0].failed == 0


def test_a_limit_for_a_minute_is_outlasted_though_it_names_no_wait(task, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_BACK_OFF", 0.25)

    async def system(candidate, row):
        if len(task.rollouts) >= 5 and asyncio.get_running_loop().time() < 60:
            raise ProviderError(429)
        return await task.run(candidate, row)

    result, _ = optimize_in_virtual_time(**task.options(run=system))
    assert result.seed_score == 2 / 16 and "unmeasured_rows" not in codes(result)


@pytest.mark.parametrize("hangs", ["run", "score", "reflect"])
def test_a_time_cap_ends_the_search_though_a_call_hangs(task, hangs):
    calls = []

    async def hanging(*args):
        calls.append(args)
        await asyncio.sleep(10**6 if len(calls) == (1 if hangs == "reflect" else 20) else 0.01)
        return await getattr(task, hangs)(*args)

    options = task.options(max_seconds=30, test_set=None, **{hangs: hanging})
    result, seconds = optimize_in_virtual_time(**options)
    assert result.stop_reason == "max_seconds" and seconds <= 31.1


def test_under_a_time_cap_a_hang_cuts_the_test_short(task):
    async def system(candidate, row):
        await asyncio.sleep(10**6 if row in task.test_set else 0.01)
        return await task.run(candidate, row)

    result, seconds = optimize_in_virtual_time(**task.options(run=system, max_seconds=30))
    assert result.best_id and "test_incomplete" in codes(result) and seconds <= 62


def test_a_sync_call_that_hangs_does_not_keep_the_process_alive():
    code = """
import threading, textopt_core as t
adapter = t.FunctionAdapter(lambda texts, row: threading.Event().wait(), t.ExactMatch())
rows = [{"text": "x", "expected": "a"}]
print(t.evaluate({"s": "a"}, adapter=adapter, rows=rows, max_seconds=0.5).stop_reason)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.stdout.strip() == "max_seconds"


@pytest.mark.parametrize("first", [0.25, 0.001, 0], ids=["alike", "cheap first", "free first"])
def test_a_first_wave_of_dear_rows_keeps_within_the_cap(first):
    billed = []

    @textopt.calls_model()
    async def system(texts, row):
        billed.append(dollars := 0.25 if row["n"] else first)
        await asyncio.sleep(0.001)
        textopt.record_usage("task", cost_usd=dollars)
        return "a"

    outcomes(system, max_cost_usd=1.01)
    assert sum(billed) == pytest.approx(1, abs=0.002)


def test_far_from_a_dollar_cap_calls_overlap():
    together = threading.Barrier(16, timeout=20)

    @textopt.calls_model()
    def system(texts, row):
        textopt.record_usage("task", cost_usd=0.001)
        if 16 <= row["n"] < 32:
            together.wait()
        return "a"

    assert len(with_status("scored", outcomes(system, max_cost_usd=1))) == 60


LABEL = "billing_disputes"


@pytest.fixture
def routing(tmp_path):
    """A task whose right answer could be taken for a credential, and the texts that were run."""
    sent = []

    def system(texts, row):
        sent.append(texts["s"])
        return LABEL if LABEL in texts["s"] else "other"

    def optimize(budget):
        sent.clear()
        return textopt.optimize(
            seed_candidate={"s": "Route it."},
            adapter=textopt.FunctionAdapter(system, textopt.ExactMatch()),
            training_set=[row | {"expected": LABEL} for row in KeywordTask().rows(60)],
            reflect=lambda prompt: f"```\nRoute it.\nAnswer {LABEL}.\n```",
            max_metric_calls=budget,
            run_dir=tmp_path,
        )

    return optimize, sent


@pytest.mark.parametrize("is_still_set", [True, False])
def test_redaction_never_changes_what_is_sent(routing, monkeypatch, tmp_path, is_still_set):
    optimize, sent = routing
    monkeypatch.setenv("ROUTING_KEY", LABEL)
    first = optimize(200)
    assert first.best_score == 1 and "redacted" not in str(sent)
    assert not any(LABEL.encode() in path.read_bytes() for path in tmp_path.iterdir())
    if not is_still_set:
        monkeypatch.delenv("ROUTING_KEY")
    assert optimize(400).best_candidate == first.best_candidate
    assert "redacted" not in str(sent)
