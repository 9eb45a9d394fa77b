import asyncio
import contextlib
import inspect
import os
import random
import signal
import time

import pytest

import textopt_core as textopt
from helpers import run
from textopt_core.engine.calls.call import Halt
from textopt_core.testing import ProviderError

SEED = {"system": "Route the ticket."}
TUNED = {"system": "Send refund tickets to billing. Send parcel tickets to billing."}


def evaluate(task, candidates=SEED, system=None, score=None, **options):
    adapter = textopt.FunctionAdapter(system or task.run, score or task.score)
    return textopt.evaluate(candidates, adapter=adapter, **{"rows": task.rows(64)} | options)


def test_candidates_are_paired_against_the_first_with_scores_by_class(task):
    evaluation = evaluate(task, {"seed": SEED, "tuned": TUNED, "same": dict(SEED)})
    seed, tuned, same = evaluation.candidates.values()
    assert (seed.score, seed.gain, tuned.score, tuned.gain) == (0.125, None, 0.25, 0.125)
    assert tuned.gain.significant and same.gain.interval == (0, 0)
    assert tuned.interval[0] < 0.25 < tuned.interval[1]
    assert vars(tuned.classes["billing"]) == {
        "precision": 2 / 3,
        "recall": 1,
        "f1": 0.8,
        "rows": 16,
    }
    assert (evaluation.metric_calls, evaluation.usage.cost_usd) == (128, 0.128)
    assert "+0.125 (95% interval" in str(evaluation) and "precision" in str(evaluation)


def test_no_row_is_scored_with_itself_as_a_demo(task):
    rows = task.rows(1, first=2)
    demos = textopt.format_demos([textopt.Demo({"text": rows[0]["text"]}, "shipping")])
    candidates = [SEED | {"demos": ""}, SEED | {"demos": demos}]
    assert evaluate(task, candidates, rows=rows)["#1"].score == 0
    assert evaluate(task, candidates, rows=task.rows(1, first=10))["#1"].score == 1


def test_free_text_has_no_classes(task):
    rows = [{"text": "my refund", "expected": f"Answer {n}"} for n in range(8)]
    assert evaluate(task, rows=rows)["candidate"].classes == {}


def test_repeats_are_fresh_samples_but_not_more_rows(task):
    once, often = (evaluate(task, [SEED, TUNED], repeats=count) for count in (1, 5))
    assert (often.metric_calls, often.rows) == (640, 64)
    assert often["#1"].gain.interval == pytest.approx(once["#1"].gain.interval)


def test_rows_of_one_group_are_one_sample(task):
    grouped = evaluate(task, [SEED, TUNED], group_by=lambda row: row["text"].split()[-1])
    assert grouped["#1"].gain == 0.125 and not grouped["#1"].gain.significant


def test_failing_does_not_raise_the_score_that_ranks(task):
    async def fragile(candidate, row):
        return {"billing": "billing"}[row["expected"]]

    evaluation = evaluate(task, system=fragile)
    assert (evaluation["candidate"].score, evaluation.test_score) == (0.25, 0.25)
    assert "the system raised on 48" in str(evaluation)


def test_compare_ranks_a_teacher_against_its_student(task):
    entrants = {"student": lambda seed: evaluate(task), "teacher": lambda _: evaluate(task, TUNED)}
    best, other = textopt.compare(entrants, seeds=range(2)).summaries
    assert (best.entrant, best.mean, other.mean) == ("teacher", 0.25, 0.125)
    assert (best.metric_calls, best.cost_usd) == (64, 0.064)


def test_a_dollar_cap_leaves_whole_pairs_and_a_resume_pays_for_the_rest(task):
    options = {"run_dir": "run", "concurrency": 1}
    part = evaluate(task, [SEED, TUNED], max_cost_usd=0.0405, **options)
    assert (part.stop_reason, part.rows, part.metric_calls) == ("max_cost_usd", 20, 40)
    whole = evaluate(task, [SEED, TUNED], **options)
    assert (whole.rows, len(task.rollouts), whole["#1"].gain) == (64, 128, 0.125)


def test_ctrl_c_returns_what_was_paid_for(task, monkeypatch):
    heard, interrupt = [], Halt.interrupt
    monkeypatch.setattr(Halt, "interrupt", lambda halt: heard.append(interrupt(halt)))

    async def system(candidate, row):
        if len(task.rollouts) == 9:
            os.kill(os.getpid(), signal.SIGINT)
            while not heard:
                await asyncio.sleep(0.01)
        return await task.run(candidate, row)

    evaluation = evaluate(task, system=system, concurrency=1)
    assert (evaluation.stop_reason, evaluation.rows) == ("interrupted", 10)


def test_rate_limits_are_retried_and_a_refusal_carries_the_partial_result(task):
    rng = random.Random(0)

    async def flaky(candidate, row):
        if len(task.rollouts) == 40:
            raise ProviderError(401)
        if rng.random() < 0.1:
            raise ProviderError(429)
        return await task.run(candidate, row)

    with pytest.raises(textopt.RunError, match="401") as raised:
        evaluate(task, system=flaky, concurrency=1)
    assert raised.value.result.test_score == 0.125 and raised.value.result.rows == 40


def test_a_system_that_always_breaks_ends_early_and_is_not_replayed(task):
    with pytest.raises(textopt.RunError, match=r"any of 32 rows.*KeyError"):
        evaluate(task, system=lambda candidate, row: row["nothing"], run_dir="run")
    assert evaluate(task, run_dir="run").test_score == 0.125


def test_a_search_and_a_measurement_do_not_share_a_folder(task):
    result = run(task, run_dir="search")
    assert (
        evaluate(task, result, rows=task.test_set, run_dir="own")["winner"].gain == result.test_gain
    )
    with pytest.raises(textopt.SetupError, match="another task"):
        evaluate(task, run_dir="search")
    with pytest.raises(textopt.SetupError, match="another task"):
        run(task, run_dir="own")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_metric_calls": 63}, "needs 64"),
        ({"rows": []}, "rows is empty"),
        ({"repeats": 0}, "repeats"),
        ({"budget": 3}, "no option 'budget'"),
        ({"group_by": "customer"}, "no field"),
        ({"candidates": [SEED, {"other": ""}]}, "must have a text for each"),
        ({"candidates": "Route it."}, "texts by name"),
        ({"candidates": ["Route it.", "Sort it."]}, "texts by name"),
        ({"max_cost_usd": 1, "system": lambda candidate, row: ""}, "cannot be enforced"),
    ],
)
def test_bad_input_is_refused_before_any_spend(task, options, cause):
    with pytest.raises(textopt.SetupError, match=cause):
        evaluate(task, **options)
    assert not task.rollouts


def test_it_works_inside_a_running_loop_either_way(task):
    async def notebook():
        adapter = textopt.FunctionAdapter(task.run, task.score)
        return evaluate(task), await textopt.aevaluate(SEED, adapter=adapter, rows=task.rows(64))

    assert [each.test_score for each in asyncio.run(notebook())] == [0.125, 0.125]
    assert next(iter(inspect.signature(textopt.evaluate).parameters)) == "candidates"


@pytest.mark.parametrize(
    ("output", "has_classes"), [("Yes, that is plausible.", False), ("Not sure", True)]
)
def test_short_sentences_are_not_labels_but_wrong_labels_are(task, output, has_classes):
    rows = [{"text": f"Claim {n}", "expected": ["yes", "no"][n % 2]} for n in range(8)]
    evaluation = evaluate(task, system=lambda texts, row: output, rows=rows)
    assert bool(evaluation["candidate"].classes) is has_classes


def test_a_refusal_of_the_very_first_call_is_a_run_error_with_the_cause(task):
    async def refused(candidate, row):
        raise ProviderError(401)

    with pytest.raises(textopt.RunError, match="401") as raised:
        evaluate(task, system=refused)
    assert (raised.value.result.rows, raised.value.result.test_score) == (0, None)


def test_any_accepted_answer_is_a_hit_in_the_table_of_classes():
    cases = [(["cat", "dog"], "Dog"), (["cat"], "cat"), (["dog"], "dog"), (["cat", "dog"], "fox")]
    rows = [
        {"n": n, "expected": answers[0], "accepted_answers": answers, "said": said}
        for n, (answers, said) in enumerate(cases * 5)
    ]
    adapter = textopt.FunctionAdapter(
        lambda texts, row: row["said"],
        lambda row, output: output.lower() in row["accepted_answers"],
    )
    classes = textopt.evaluate({"text": "Hi"}, adapter=adapter, rows=rows)["candidate"].classes
    found = {name: (each.precision, each.recall, each.rows) for name, each in classes.items()}
    assert found == {"cat": (1, 0.5, 10), "dog": (1, 1, 10)}


@pytest.mark.parametrize("blocks", [True, False])
def test_a_late_row_has_failed_even_if_it_cannot_be_cancelled(blocks):
    async def system(texts, row):
        if row["n"]:
            with contextlib.suppress(asyncio.CancelledError):
                time.sleep(0.6) if blocks else await asyncio.sleep(60)
        return "a"

    adapter = textopt.FunctionAdapter(system, textopt.ExactMatch())
    rows, limits = [{"n": n, "expected": "a"} for n in (0, 1)], {"rollout_timeout": 0.5}
    done = textopt.evaluate({"text": "Hi"}, adapter=adapter, rows=rows, concurrency=1, **limits)
    assert [each.status for each in done["candidate"].outcomes] == ["scored", "failed"]
