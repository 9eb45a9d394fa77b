import asyncio
import time
from collections import Counter
from dataclasses import replace

import pytest

import textopt_core as textopt
from helpers import codes, run
from textopt_core.engine.providers.failures import Fault, classify, retry_after
from textopt_core.testing import KeywordTask, ProviderError


def wrapped(cause):
    error = RuntimeError("wrapper")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "fault"),
    [
        *[(ProviderError(status), Fault.TRANSIENT) for status in (408, 429, 500, 503, 529)],
        *[(ProviderError(status), Fault.FATAL) for status in (401, 402, 403)],
        (ProviderError(404, "The model `x` does not exist"), Fault.FATAL),
        (ProviderError(429, "insufficient_quota"), Fault.FATAL),
        (ProviderError(404, "no such order"), Fault.SYSTEM),
        (ProviderError(400, "context length"), Fault.SYSTEM),
        (TimeoutError(), Fault.TRANSIENT),
        (ConnectionResetError(), Fault.TRANSIENT),
        (wrapped(textopt.TransientError()), Fault.TRANSIENT),
        (ExceptionGroup("", [ProviderError(401)]), Fault.FATAL),
        (ValueError("429"), Fault.SYSTEM),
    ],
)
def test_whose_fault(error, fault):
    assert classify(error) is fault


def test_retry_after_reads_seconds_and_dates():
    assert retry_after(ProviderError(429, retry_after=2.5)) == 2.5
    date = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time() + 100))
    assert 90 < retry_after(ProviderError(429, retry_after=date)) <= 100
    assert retry_after(ProviderError(429, retry_after="soon")) is None


def test_retry_after_is_waited_out(task):
    times = []

    async def system(candidate, datum):
        if datum == task.validation_set[0]:
            times.append(time.monotonic())
            if len(times) == 1:
                raise textopt.TransientError(retry_after=0.2)
        return await task.run(candidate, datum)

    run(task, run=system)
    assert times[1] - times[0] >= 0.2


def test_a_bad_key_ends_the_run_within_the_first_wave(task):
    calls = []

    async def refused(*args):
        calls.append(args)
        await asyncio.sleep(0)
        raise ProviderError(401, "bad key")

    with pytest.raises(textopt.RunError, match="bad key") as caught:
        run(task, run=refused, concurrency=4)
    assert len(calls) == 4
    assert caught.value.cause.status_code == 401
    calls.clear()
    with pytest.raises(textopt.RunError, match="reflection model") as caught:
        run(task, reflect=refused)
    assert len(calls) == 1
    assert caught.value.result.seed_score == 2 / 16


def test_a_broken_reflection_function_ends_the_run(task):
    with pytest.raises(textopt.RunError, match="must return text, not int"):
        run(task, reflect=lambda prompt: 3)


def test_a_lost_row_is_unmeasured_and_replays_as_lost(task, tmp_path):
    attempts = Counter()

    async def system(candidate, datum):
        if datum == task.validation_set[1]:
            attempts[candidate["system"]] += 1
            raise ProviderError(503)
        return await task.run(candidate, datum)

    result = run(task, run=system, run_dir=tmp_path)
    assert set(attempts.values()) == {5}
    assert result.seed_score == 2 / 15
    assert result.candidates[0].scores[1] is None
    assert result.extra_attempts == 4 * len(attempts)
    assert run(task, run_dir=tmp_path, same_system=True) == result


def test_an_outage_ends_the_run_and_leaves_no_hole_in_the_resume(task, tmp_path):
    async def system(candidate, datum):
        if len(task.rollouts) >= 35:
            raise ConnectionError("down")
        return await task.run(candidate, datum)

    with pytest.raises(textopt.RunError, match="keeps failing: ConnectionError: down"):
        run(task, run=system, run_dir=tmp_path)
    resumed = run(task, run_dir=tmp_path, same_system=True)
    assert replace(resumed, extra_attempts=0) == run(KeywordTask())


def test_a_judge_that_is_rate_limited_does_not_pay_for_the_system_again(task):
    refused = set()

    async def judge(datum, output):
        if datum["text"] not in refused:
            refused.add(datum["text"])
            raise ProviderError(429)
        return await task.score(datum, output)

    result = run(task, score=judge)
    assert len(task.rollouts) == result.metric_calls + result.test_metric_calls
    assert result.extra_attempts == len(refused)


def test_an_exception_fails_its_row_and_is_the_feedback(task):
    def system(candidate, datum):
        if "refund" in datum["text"]:
            raise ValueError("cannot parse")
        return task.answer(candidate["system"], {}, datum["text"])

    result = run(task, run=system)
    assert result.candidates[0].failed == 2
    assert any("ValueError: cannot parse" in prompt for prompt in task.prompts)
    assert "14 measured, 2 failed" in str(result)
    assert "unmeasured_rows" in codes(result)


@pytest.mark.parametrize("broken", ["run", "score"])
def test_a_seed_that_fails_everywhere_ends_early_and_resumes_once_fixed(broken, tmp_path):
    task = KeywordTask(validation=200)
    calls = []

    def score(*args):
        calls.append(args)
        return {}["typo"]

    with pytest.raises(textopt.RunError, match="KeyError: 'typo'") as caught:
        run(task, run_dir=tmp_path, max_metric_calls=500, **{broken: score})
    assert len(calls) == 32
    assert isinstance(caught.value.cause, KeyError)
    assert run(task, run_dir=tmp_path, max_metric_calls=500).seed_score == 1 / 8


def test_no_credential_reaches_a_file_an_event_or_a_prompt(task, tmp_path, monkeypatch):
    secrets = ["plain0value0in0the0environment", "sk-proj-unknownToUs123"]
    monkeypatch.setenv("ACME_API_KEY", secrets[0])
    events = []

    async def system(candidate, datum):
        if "refund" in datum["text"]:
            raise ProviderError(400, f"bad request with {secrets[0]} and {secrets[1]}")
        if len(task.rollouts) > 60:
            raise ProviderError(401, f"Incorrect API key provided: {secrets[1]}")
        return secrets[0] if "crash" in datum["text"] else await task.run(candidate, datum)

    with pytest.raises(textopt.RunError) as caught:
        run(task, run=system, run_dir=tmp_path, reporters=[events.append])
    files = b"".join(path.read_bytes() for path in tmp_path.iterdir()).decode("latin-1")
    shown = "".join(map(str, [files, events, task.prompts, caught.value, caught.value.result]))
    assert "[redacted]" in files
    assert not any(secret in shown for secret in secrets)


def test_a_credential_in_the_guidance_is_not_stored(task, tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", secret := "plain0value0in0the0environment")
    run(task, guidance=f"The tool's key is {secret}.", run_dir=tmp_path, max_metric_calls=60)
    assert not any(secret.encode() in path.read_bytes() for path in tmp_path.iterdir())


def test_a_components_name_is_no_credential(task, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPT_KEY", "system_prompt")
    result = run(
        task,
        seed_candidate={"system_prompt": "Route the ticket."},
        demo_components=None,
        run=lambda texts, row: task.answer(texts["system_prompt"], {}, row["text"]),
        run_dir=tmp_path,
    )
    assert result.test_gain > 0 and textopt.load_run(tmp_path) == result
