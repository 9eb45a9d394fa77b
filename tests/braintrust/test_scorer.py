import subprocess
import sys
import threading

import pytest
from autoevals import ExactMatch, Levenshtein, ListContains, NumericDiff, Score, Scorer, ValidJSON

import braintrust
import textopt_core as textopt
from helpers import run
from textopt_braintrust import as_metric
from textopt_core.testing import try_adapter


def scored(score, output="abcd", **row):
    adapter = textopt.FunctionAdapter(lambda texts, row: output, score, expected="label")
    return try_adapter(adapter, {"system": ""}, row or {"label": "abcx"}).score


def skips(input, output, expected):
    return None


def test_a_scorer_gets_the_reference_and_explains_a_miss():
    assert scored(Levenshtein) == textopt.Score(
        0.75, "Expected 'abcx', got 'abcd'.", {"Levenshtein": 0.75}
    )
    with pytest.raises(textopt.SetupError, match="no reference answer"):
        scored([Levenshtein], text="no label")


def test_a_list_is_its_mean_and_each_score_is_an_objective():
    assert scored([ExactMatch, Levenshtein()]) == textopt.Score(
        0.375,
        "ExactMatch, Levenshtein: Expected 'abcx', got 'abcd'.",
        {"ExactMatch": 0, "Levenshtein": 0.75},
    )


@pytest.mark.parametrize("weights", [[1, 3], {"Levenshtein": 3}])
def test_weights(weights):
    assert scored(as_metric(ExactMatch, Levenshtein, weights=weights)).value == 0.5625


@pytest.mark.parametrize("weights", [[1], [0, 0], [-1, 2], [1, float("inf")], {"Typo": 1}])
def test_bad_weights_are_refused(weights):
    with pytest.raises(textopt.SetupError, match="weight"):
        as_metric([ExactMatch, Levenshtein], weights=weights)


def test_a_skipped_score_is_not_zero():
    assert scored([skips, Levenshtein]).value == 0.75
    assert scored([skips, lambda output, expected: Score("nan", float("nan"))]).value is None


def test_a_list_may_mix_scorers_evaluators_and_plain_metrics():
    def own(row, output, steps):
        return 10 * len(steps)

    def evaluator(outputs, reference_outputs):
        return 1

    score = scored([own, evaluator, ExactMatch, ExactMatch])
    assert score.value == 11 / 4
    assert score.objectives == {"own": 10, "evaluator": 1, "ExactMatch": 0, "ExactMatch 4": 0}


def test_functions_get_what_they_name_and_may_return_several_scores():
    async def several(input, output, expected, metadata, tier):
        assert (input["text"], expected, metadata, tier) == ("q", "a", {"tier": 2}, 2)
        first = braintrust.Score("first", 1, {"rationale": "Good."})
        return [first, {"name": "second", "score": 0.5}, Score("third", None)]

    score = scored(several, text="q", label="a", metadata={"tier": 2})
    assert score == textopt.Score(0.75, "first: Good.", {"first": 1, "second": 0.5})


def test_a_sync_scorer_of_one_s_own_runs_off_the_loop():
    class Own(Scorer):
        def _run_eval_sync(self, output, expected=None, **kwargs):
            return Score("Own", threading.current_thread() is not threading.main_thread())

    assert scored(Own).value == 1


def test_valid_json_uses_its_schema_and_not_the_reference():
    scorer = ValidJSON(schema={"required": ["a"]})
    assert scored(scorer, '{"a": 1}').value == scored(ValidJSON, "[]").value == 1
    assert scored(scorer, '{"b": 1}').feedback == """'{"b": 1}' scored 0 on ValidJSON."""


def test_numbers_may_come_as_text():
    assert scored(NumericDiff, " 3\n", label="1").value == 0.5
    assert scored(NumericDiff, "many", label=1).value == 0
    assert scored(NumericDiff, "1,200", label="1200").value == 1
    assert scored(NumericDiff, "1200.5", label="1,200.5").value == 1
    assert scored(NumericDiff, "1,2", label=12).value == 0


@pytest.mark.parametrize("output", ["NaN", "Infinity"])
def test_an_answer_that_is_no_finite_number_is_a_miss_and_not_unmeasured(output):
    assert scored(NumericDiff, output, label=3).value == 0


def test_a_reference_that_is_no_number_is_refused_before_any_spend():
    with pytest.raises(textopt.SetupError, match="NumericDiff needs a number"):
        scored(NumericDiff, "3", label="three")


def test_lists_may_come_as_text_and_are_never_compared_letter_by_letter():
    assert scored(ListContains, '["red", "blue"]', label='["blue", "red"]').value == 1
    assert scored(ListContains, "red", label=["red", "blue"]).value == 0.5
    assert scored(ListContains, "abc", label="cba").value < 1


def test_other_weights_are_another_task(task, tmp_path):
    options = {"run_dir": tmp_path, "max_metric_calls": 60}
    assert run(task, score=[ExactMatch, Levenshtein], **options).best_id
    with pytest.raises(textopt.SetupError, match="the metric"):
        run(task, score=as_metric(ExactMatch, Levenshtein, weights=[1, 2]), **options)


def test_plain_scorers_need_neither_braintrust_nor_openai():
    code = """
import sys
sys.modules.update(braintrust=None, openai=None)
import autoevals, textopt_braintrust
from textopt_core.testing import KeywordTask, try_adapter
adapter = KeywordTask().options(score=[autoevals.ExactMatch])["adapter"]
print(try_adapter(adapter, {"system": ""}, KeywordTask.rows(1)[0]).score.value)
textopt_braintrust.BraintrustReporter("triage")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "1.0\n" and 'pip install "textopt[braintrust]"' in done.stderr
