import asyncio
import copy
import subprocess
import sys
import threading
from types import SimpleNamespace

import nbclient
import nbformat
import pytest

import textopt_core as textopt
from helpers import codes, run
from textopt_core import events
from textopt_core.engine.reporting import progress
from textopt_core.protocols.events import Budget, ReflectionFinished, Spend
from textopt_core.testing import KeywordTask


def test_optimize_works_inside_a_running_loop_and_matches_aoptimize(task):
    async def main():
        return textopt.optimize(**task.options()), await textopt.aoptimize(**task.options())

    blocking, awaited = asyncio.run(main())
    assert blocking == awaited


def test_a_notebook_shows_progress_and_the_summary():
    cell = (
        "import textopt_core as textopt, textopt_core.testing as testing\n"
        "textopt.optimize(**testing.KeywordTask().options(progress=True))"
    )
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)])
    nbclient.NotebookClient(notebook, timeout=60).execute()
    *streams, shown = notebook.cells[0].outputs
    assert "/400 rollouts" in "".join(stream.text for stream in streams)
    assert "Held-out gain" in shown.data["text/html"]


def test_progress_shows_each_cap_the_scores_and_the_time_left(task, monkeypatch, capsys):
    monkeypatch.setattr("textopt_core.engine.reporting.progress._can_redraw", lambda: True)
    run(task, progress=True, max_cost_usd=5, max_seconds=100)
    shown = capsys.readouterr().err
    for part in ("/400 rollouts", "$0.0", "/100 s", "(seed 0.125)", " left"):
        assert part in shown


def test_without_a_terminal_progress_is_a_line_every_30_seconds(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(progress, "time", clock)
    shown = progress.Progress(Budget(max_metric_calls=100))
    for calls in range(1, 8):
        clock.monotonic = lambda seconds=10 * calls: seconds
        shown.on_event(ReflectionFinished("prompt", "reply", 0, Spend(calls, 0, 10 * calls)))
    out, err = capsys.readouterr()
    assert not out
    assert err == "textopt: 3/100 rollouts, 0:16:10 left\ntextopt: 6/100 rollouts, 0:15:40 left\n"


@pytest.mark.parametrize("is_on", [True, False])
def test_a_run_without_a_terminal_prints_lines_unless_progress_is_off(
    task, monkeypatch, capsys, is_on
):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    run(task, progress=is_on)
    err = capsys.readouterr().err
    assert "(seed 0.125)" in err and "\r" not in err if is_on else not err


def test_the_users_asyncio_objects_serve_two_runs(task):
    lock = asyncio.Lock()

    async def system(candidate, datum):
        async with lock:
            await asyncio.sleep(0)
        return "billing"

    first, second = (run(task, run=system, max_metric_calls=40) for _ in range(2))
    assert first == second
    assert second.extra_attempts == 0


def test_one_async_client_serves_two_runs(task, server):
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=server.base_url, api_key="none", max_retries=0)

    async def system(candidate, datum):
        turns = [{"role": "user", "content": f"{candidate['system']}\n{datum['text']}"}]
        reply = await client.chat.completions.create(model="m", messages=turns)
        return reply.choices[0].message.content

    first, second = (run(task, run=system, max_metric_calls=40) for _ in range(2))
    assert first == second
    assert second.extra_attempts == 0


def test_cancelling_keeps_the_calls_in_flight_and_stores_the_result(task, tmp_path):
    async def main():
        async def system(candidate, datum):
            if len(task.rollouts) == 30:
                running.cancel()
            await asyncio.sleep(0.001)
            return await task.run(candidate, datum)

        options = task.options(run=system, run_dir=tmp_path, concurrency=1)
        running = asyncio.create_task(textopt.aoptimize(**options))
        with pytest.raises(asyncio.CancelledError):
            await running
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())
    stored = textopt.load_run(tmp_path)
    assert (stored.stop_reason, stored.metric_calls) == ("interrupted", len(task.rollouts))


def test_a_run_changes_none_of_the_users_objects_and_leaves_no_thread(task):
    def meddling(candidate, datum):
        candidate["system"] += " meddled"
        return "billing"

    before, threads = copy.deepcopy(task.seed_candidate), set(threading.enumerate())
    result = run(task, run=meddling, reporters=[lambda event: None])
    assert task.seed_candidate == before == result.best_candidate
    assert set(threading.enumerate()) <= threads


def test_reporters_get_typed_events_in_order(task):
    seen = []
    result = run(task, reporters=[seen.append])
    kinds = [type(event) for event in seen]
    assert (kinds[0], seen[-1]) == (events.RunStarted, events.RunFinished(result))
    assert kinds.count(events.RolloutFinished) == result.metric_calls + result.test_metric_calls
    assert kinds.count(events.ReflectionFinished) == result.reflection_calls
    validated = [event.record.id for event in seen if type(event) is events.CandidateValidated]
    assert validated == [record.id for record in result.candidates if record.status == "validated"]
    assert [e.is_winner for e in seen if type(e) is events.CandidateTested] == [False, True]


def test_a_reporter_that_raises_or_hangs_harms_nothing_and_is_reported(task):
    released = threading.Event()
    raised = run(task, reporters=[lambda event: 1 / 0])
    hung = run(task, reporters=[lambda event: released.wait()], reporter_timeout=0.05)
    released.set()
    assert raised.best_candidate == hung.best_candidate == run(KeywordTask()).best_candidate
    assert codes(raised) == codes(hung) == ["reporter_failed"]
    assert "ZeroDivisionError" in str(raised) and "did not finish in time" in str(hung)


def test_importing_the_core_loads_no_framework_and_nothing_heavy():
    code = "import sys; from textopt_core import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"numpy", "scipy", "pydantic", "langchain_core", "litellm", "openai", "optuna", "tqdm"}
    assert not heavy & set(loaded)


@pytest.mark.parametrize(
    ("module", "code", "extra"),
    [
        ("langchain_core", "import textopt_langchain", "langchain"),
        ("litellm", "import textopt_litellm as t; t.LiteLLMModel('openai/x')", "litellm"),
    ],
)
def test_a_missing_extra_gives_the_command_that_installs_it(module, code, extra):
    command = [sys.executable, "-c", f"import sys; sys.modules[{module!r}] = None; {code}"]
    failure = subprocess.run(command, capture_output=True, text=True).stderr
    assert f'pip install "textopt[{extra}]"' in failure


def test_reporters_may_be_given_by_a_generator(task):
    seen = []
    run(task, reporters=(each for each in [seen.append]), max_metric_calls=40)
    assert isinstance(seen[-1], events.RunFinished)


def test_an_adapter_that_fails_to_close_does_not_cost_the_result(task):
    class Leaky(textopt.FunctionAdapter):
        async def aclose(self):
            raise OSError("already closed")

    result = run(task, adapter=Leaky(task.run, task.score))
    assert result.test_gain > 0 and codes(result) == ["adapter_not_closed"]
