import asyncio
import json
import os
import signal
import sqlite3
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import textopt_core as textopt
from helpers import OPTIMIZERS, codes, run
from textopt_core.testing import KeywordTask

SCRIPT = """
import asyncio, os, signal, sys
import textopt_core as textopt
from textopt_core.engine.calls.call import Halt
from textopt_core.testing import KeywordTask

folder, at, signals, optimizer = sys.argv[1], int(sys.argv[2]), sys.argv[3].split(), sys.argv[4]
signal.signal(signal.SIGINT, signal.default_int_handler)
task, heard, interrupt = KeywordTask(), [], Halt.interrupt
Halt.interrupt = lambda halt: heard.append(interrupt(halt))

async def run(candidate, datum):
    output = await task.run(candidate, datum)
    if len(task.rollouts) == at:
        for count, name in enumerate(signals, 1):
            os.kill(os.getpid(), getattr(signal, name))
            while len(heard) < count:
                await asyncio.sleep(0.01)
    await asyncio.sleep(0)
    return output

options = task.options(run=run, run_dir=folder, concurrency=4, max_metric_calls=150)
print(textopt.optimize(**options, optimizer=getattr(textopt, optimizer)()).stop_reason)
"""


def signalled(folder, at, signals, optimizer="GepaOptimizer"):
    command = [sys.executable, "-c", SCRIPT, folder, str(at), signals, optimizer]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("optimizer", [kind.__name__ for kind in OPTIMIZERS])
@pytest.mark.parametrize("at", [3, 41, 70])
def test_after_a_kill_the_resume_is_the_unbroken_run(task, tmp_path, at, optimizer):
    assert signalled(tmp_path, at, "SIGKILL", optimizer).returncode == -signal.SIGKILL
    assert textopt.load_run(tmp_path).stop_reason == "unfinished"
    options = {"optimizer": getattr(textopt, optimizer)(), "max_metric_calls": 150}
    options["same_system"] = True  # only the script's system sends the signal
    resumed, unbroken = run(task, run_dir=tmp_path, **options), run(KeywordTask(), **options)
    paid_twice = at + len(task.rollouts) - unbroken.metric_calls - unbroken.test_metric_calls
    assert 1 <= paid_twice == resumed.extra_attempts <= 4
    assert replace(resumed, extra_attempts=0, usage=unbroken.usage) == unbroken


def test_a_leader_that_follows_another_at_once_is_stored_too(task, tmp_path, monkeypatch):
    monkeypatch.setattr("textopt_core.run.driver._SECONDS_BETWEEN_SNAPSHOTS", 0.2)

    class Waiting(textopt.Optimizer):
        async def search(self, search):
            better = {"system": "Send parcel tickets to shipping."}
            await search.validate(search.derive([search.seed], better, "given"))
            await asyncio.sleep(0.25)
            search.details["stored"] = textopt.load_run(tmp_path).best_id

    assert run(task, optimizer=Waiting(), run_dir=tmp_path).stored == 1


def test_each_text_is_stored_once_outside_the_reflections(task, tmp_path):
    result = run(task, run_dir=tmp_path)
    with sqlite3.connect(tmp_path / "journal.sqlite") as db:
        facts = dict(db.execute("SELECT * FROM facts"))
    texts = [json.dumps(record.texts["system"]) for record in result.candidates[1:]]
    repeated = [text for text in texts if any(text in fact for fact in facts.values())]
    assert set(repeated) == {json.dumps(result.best_candidate["system"])} and len(set(texts)) > 2
    assert textopt.load_run(tmp_path) == result


def test_the_first_ctrl_c_returns_and_the_second_raises(tmp_path):
    once = signalled(tmp_path / "once", 45, "SIGINT")
    assert (once.returncode, once.stdout) == (0, "interrupted\n")
    assert textopt.load_run(tmp_path / "once").test_metric_calls == 0
    assert "KeyboardInterrupt" in signalled(tmp_path / "twice", 45, "SIGINT SIGINT").stderr


@pytest.mark.parametrize(
    "change",
    [
        {"seed_candidate": {"system": "Other.", "demos": ""}},
        {"training_set": KeywordTask.rows(30)},
        {"validation_set": KeywordTask.rows(9, 100)},
        {"seed": 1},
        {"optimizer": textopt.GepaOptimizer(minibatch_size=2)},
        {"score": lambda datum, output: 1},
        {"task_version": "2"},
    ],
)
def test_the_folder_of_another_task_is_refused_with_what_changed(task, tmp_path, change):
    before = run(task, run_dir=tmp_path)
    with pytest.raises(textopt.SetupError, match=f"What changed: [^,]*{next(iter(change))}"):
        run(task, run_dir=tmp_path, **change)
    assert textopt.load_run(tmp_path) == before


def test_a_folder_in_use_is_refused(task, tmp_path):
    def reflect(prompt):
        with pytest.raises(textopt.SetupError, match="in use"):
            run(KeywordTask(), run_dir=tmp_path)
        assert textopt.load_run(tmp_path).metric_calls > 0
        return task.revise(prompt)

    assert run(task, run_dir=tmp_path, reflect=reflect, max_metric_calls=40).reflection_calls == 1


def test_a_test_set_can_be_added_on_resume(task, tmp_path):
    first = run(task, run_dir=tmp_path, test_set=None)
    second = run(task, run_dir=tmp_path, test_set=task.test_set + task.training_set[:2])
    assert (second.metric_calls, second.test_metric_calls) == (first.metric_calls, 32)
    assert "duplicate_rows_dropped" in codes(second)


def test_a_larger_budget_goes_on_as_an_unbroken_run_would(task, tmp_path):
    run(task, run_dir=tmp_path, max_metric_calls=70, test_set=None)
    assert run(task, run_dir=tmp_path, test_set=None) == run(KeywordTask(), test_set=None)


def test_a_larger_budget_keeps_the_automatic_split(tmp_path):
    task = KeywordTask(training=200)
    options = {"run_dir": tmp_path, "validation_set": None, "test_set": None}
    first = run(task, max_metric_calls=90, **options)
    assert run(task, max_metric_calls=900, **options).split_sizes == first.split_sizes


def test_by_default_each_run_gets_a_private_folder_that_git_ignores(task):
    first, second = run(task, run_dir=True), run(task, run_dir=True)
    assert first.run_dir != second.run_dir
    assert first.run_dir.parent == Path(".textopt").absolute()
    assert os.stat(first.run_dir).st_mode & 0o077 == 0
    subprocess.run(["git", "init", "-q"], check=True)
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


def test_no_run_dir_keeps_nothing(task):
    assert run(task).run_dir is None
    assert not list(Path().iterdir())


def test_a_folder_with_other_files_is_not_hidden_from_git(task, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    run(task, run_dir=tmp_path)
    assert not (tmp_path / ".gitignore").exists()


def test_a_damaged_or_newer_journal_is_refused_and_left_alone(task, tmp_path):
    run(task, run_dir=tmp_path)
    journal = tmp_path / "journal.sqlite"
    db = sqlite3.connect(journal)
    db.execute("PRAGMA user_version = 99")
    db.close()
    with pytest.raises(textopt.SetupError, match="format 99"):
        run(task, run_dir=tmp_path)
    journal.write_bytes(b"not a database" * 100)
    with pytest.raises(textopt.SetupError, match="cannot be read"):
        run(task, run_dir=tmp_path)
    assert journal.read_bytes() == b"not a database" * 100
    with pytest.raises(textopt.SetupError, match="holds no textopt run"):
        textopt.load_run(tmp_path / "nothing")


def test_the_metric_sees_the_live_output_and_the_journal_a_capped_one(task, tmp_path):
    class Answer:
        def __init__(self):
            self.text, self.odd = "x" * 1_000_000, {1: float("nan"), "\ud800": b"1"}

    result = run(
        task,
        run=lambda candidate, datum: Answer(),
        score=lambda datum, output: len(output.text),
        run_dir=tmp_path,
        max_metric_calls=40,
    )
    assert result.seed_score == 1_000_000
    db = sqlite3.connect(tmp_path / "journal.sqlite")
    [body] = db.execute("SELECT body FROM calls").fetchone()
    db.close()
    assert len(body) < 21_000
    assert json.loads(body)["output"]["odd"]["1"] == "nan"


def test_an_optimizers_cap_may_change_on_resume_though_its_class_has_no_default(task, tmp_path):
    class Counting(textopt.Optimizer):
        caps = ("rows",)

        def __init__(self, rows):
            self.rows = rows

        async def search(self, search):
            await search.evaluate(search.seed, search.training[: self.rows])

    run(task, optimizer=Counting(2), run_dir=tmp_path)
    assert run(task, optimizer=Counting(5), run_dir=tmp_path).metric_calls == 16 + 5


def test_an_adapters_warning_outlives_the_process_that_saw_its_cause(task, tmp_path):
    class Watchful(textopt.FunctionAdapter):
        def review(self, outcomes):
            return [textopt.RunWarning("odd", "It was odd.") for each in outcomes if not each.score]

    options = {"adapter": Watchful(task.run, task.score), "run_dir": tmp_path}
    first = run(task, **options)
    task.rollouts.clear()
    assert codes(first) == ["odd"] and run(task, **options) == first


def test_a_loaded_run_has_the_texts_that_were_scored_or_is_refused(task, tmp_path, monkeypatch):
    monkeypatch.setenv("CACHE_KEY", value := "support-tickets-v2")
    task.seed_candidate["system"] += f" The desk is {value}."
    result = run(task, run_dir=tmp_path)
    assert result.best_id and value in result.best_candidate["system"]
    assert textopt.load_run(tmp_path) == result
    assert not any(value.encode() in path.read_bytes() for path in tmp_path.iterdir())
    assert value not in str(list(textopt.replay_run(tmp_path))[-1].result.best_candidate)
    monkeypatch.delenv("CACHE_KEY")
    with pytest.raises(textopt.SetupError, match="held a credential"):
        textopt.load_run(tmp_path)
    assert list(textopt.replay_run(tmp_path))
