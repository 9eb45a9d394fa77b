"""Rows without a reference answer, beside rows with one."""

import re

import pytest

import textopt_core as textopt

MISSING = [{}, {"expected": None}, {"expected": float("nan")}]


def unlabelled(task, count, first=500):
    return [{"text": row["text"]} for row in task.rows(count, first)]


def evaluate(metric, rows, output="7"):
    ran = []
    adapter = textopt.FunctionAdapter(lambda texts, row: ran.append(row["n"]) or output, metric)
    numbered = [{"n": n, **row} for n, row in enumerate(rows)]
    return textopt.evaluate({"s": "."}, adapter=adapter, rows=numbered, run_dir=None), sorted(ran)


@pytest.mark.parametrize("metric", [textopt.ExactMatch, textopt.Contains, textopt.NumberMatch])
def test_a_row_that_nothing_can_grade_is_not_run_and_does_not_count(metric):
    evaluation, ran = evaluate(metric, [*MISSING, {"expected": "7"}, {"expected": "8"}])
    scores = evaluation["candidate"]
    assert (ran, scores.score, scores.lower_bound) == ([3, 4], 0.5, 0.5)
    [warning] = evaluation.warnings
    assert warning.code == "rows_without_reference" and "3 of 5" in warning.message


def test_an_empty_text_is_an_answer_only_for_exact_match():
    rows = [{"expected": ""}, {"expected": '{"a": 1}'}]
    assert evaluate(textopt.JsonFields(), rows)[1] == [1]
    assert evaluate(textopt.ExactMatch(), rows, "")[0].test_score == 0.5


def by_lookup(row, output):
    return output == row["expected"]


@pytest.mark.parametrize("strict", [textopt.ExactMatch(), by_lookup])
def test_the_other_metrics_of_a_list_grade_the_row(strict):
    prompts = []

    def model(prompt):
        prompts.append(prompt)
        return re.search(r"GRADES-\w+", prompt)[0] + "\ntone: 5"

    judge = textopt.Judge(model, {"tone": "It is polite."})
    evaluation, _ = evaluate([strict, judge], [{}, {"expected": "8"}, {"expected": " "}])
    assert [each.score for each in evaluation["candidate"].outcomes] == [1.0, 0.5, 0.5]
    assert sum("Reference answer" in each for each in prompts) == 1


def test_a_metric_without_weight_does_not_keep_a_row():
    metric = textopt.WeightedMetric([textopt.ExactMatch(), lambda row, output: 1], [1, 0])
    assert evaluate(metric, [{}, {"expected": "8"}])[1] == [1]


def test_a_search_is_the_same_with_such_rows_and_without(task):
    def search(extra, **more):
        options = task.options(score=textopt.ExactMatch(), max_metric_calls=150, **more)
        for number, name in enumerate(["training_set", "validation_set", "test_set"], 1):
            options[name] = unlabelled(task, extra, 500 * number) + options[name]
        return textopt.optimize(**options)

    alone, mixed = search(0), search(20, run_dir="run")
    for name in ("best_candidate", "test_score", "test_gain", "metric_calls", "split_sizes"):
        assert getattr(mixed, name) == getattr(alone, name)
    assert all("expected" in row for _, row in task.rollouts)
    paid = len(task.rollouts)
    resumed = search(20, run_dir="run")
    assert len(task.rollouts) == paid and resumed.warnings == mixed.warnings
    assert [each.code for each in mixed.warnings].count("rows_without_reference") == 3


def test_a_set_with_no_reference_at_all_is_refused_before_any_spend(task):
    options = task.options(score=textopt.ExactMatch(), test_set=unlabelled(task, 4))
    with pytest.raises(textopt.SetupError, match=r"test_set.*no reference answer"):
        textopt.optimize(**options)
    assert not task.rollouts
