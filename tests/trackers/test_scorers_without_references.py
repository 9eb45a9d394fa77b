"""Which scorers of other libraries skip a row that has no reference answer."""

import json

import autoevals
import pytest
from langsmith.evaluation import RunEvaluator, run_evaluator
from openai import OpenAI

import textopt_core as textopt
from textopt_core.integration import Metric, RowReader


def equals(output, expected):
    return output == expected


def is_short(input, output, expected):
    return len(output) < 9


def optional(output, expected=None):
    return expected in (None, output)


def correct(outputs, reference_outputs):
    return outputs["output"] == reference_outputs.get("expected")


async def mentions(outputs, reference_outputs):
    return any(each in reference_outputs["expected"] for each in outputs.values())


def concise(inputs, outputs, reference_outputs):
    return len(outputs["output"]) < 9


def by_example(run, example):
    return {"key": "same", "score": run.outputs["output"] == example.outputs["expected"]}


def by_input(run, example):
    return {"key": "new", "score": run.outputs["output"] != example.inputs["text"]}


class Own(RunEvaluator):
    def evaluate_run(self, run, example=None, evaluator_run_id=None):
        return {"key": "own", "score": run.outputs["output"] == example.outputs["expected"]}


def evaluate(score, rows):
    adapter = textopt.FunctionAdapter(lambda texts, row: "yes", score)
    return textopt.evaluate({"s": "."}, adapter=adapter, rows=rows, run_dir=None)


NEEDING = [
    autoevals.Levenshtein,
    equals,
    correct,
    mentions,
    by_example,
    run_evaluator(correct),
    Own(),
]


@pytest.mark.parametrize("scorer", [*NEEDING, is_short, optional, concise, by_input])
def test_only_a_scorer_that_reads_the_reference_skips_the_row(scorer):
    evaluation = evaluate(scorer, [{"text": "a", "expected": "yes"}, {"text": "b"}])
    assert (evaluation.metric_calls, evaluation.test_score) == (1 if scorer in NEEDING else 2, 1)


def test_a_scorer_may_say_itself_which_rows_it_grades():
    def either(outputs, reference_outputs):
        return not reference_outputs or outputs == reference_outputs

    either.can_grade = lambda row: True
    assert Metric(either, RowReader()).can_grade({})


def test_a_model_scorer_is_sent_no_blank_reference_and_no_base64(server):
    function = {"name": "select_choice", "arguments": json.dumps({"choice": "C", "reasons": "."})}
    server.respond = lambda _: {
        "tool_calls": [{"id": "1", "type": "function", "function": function}]
    }
    client = OpenAI(base_url=server.base_url, api_key="test-key")
    photo = "data:image/png;base64," + "A" * 400
    rows = [{"photo": photo, "expected": "yes"}, {"photo": "b", "expected": " "}, {"photo": "c"}]
    evaluation = evaluate([autoevals.Factuality(client=client, model="gpt-4o"), is_short], rows)
    assert (evaluation.rows, evaluation.test_score) == (3, 1)
    [request] = server.requests
    assert "[image " in str(request.body) and "AAAA" not in str(request.body)
