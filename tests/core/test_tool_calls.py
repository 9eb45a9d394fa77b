"""The metric for tool calls, and trajectories as reflection reads them."""

import json

import pytest

import textopt_core as textopt
from textopt_core import Step, ToolCallMatch
from textopt_core.utils.messages import without_repeated_history

FIND = {"name": "find", "args": {"order": "A1", "deep": True}}
REFUND = {"name": "refund", "args": {"order": "A1"}}
OPENAI = {"type": "function", "function": {"name": "refund", "arguments": '{"order": "a1"}'}}


def steps(*calls):
    made = tuple({"tool": each["name"], "input": each["args"], "output": "ok"} for each in calls)
    made += ({"retriever": "docs", "input": "refunds", "output": []},)
    return [Step("system", calls=made), Step("user", calls=made)]


@pytest.mark.parametrize(
    ("settings", "reference", "made", "score", "feedback"),
    [
        ({}, ["find", "refund"], [REFUND, FIND], 1, "Correct."),
        ({}, "refund", [REFUND], 1, "Correct."),
        ({}, json.dumps([OPENAI]), [REFUND], 1, "Correct."),
        ({}, [{"name": "find", "args": {"order": "A1"}}], [FIND], 1, "Correct."),
        ({}, [{"name": "find", "args": {"order": "B2"}}], [FIND], 0, "Missing call: find with"),
        ({}, ["find", FIND], [FIND, {"name": "find", "args": {}}], 1, "Correct."),
        ({}, ["find", "refund"], [FIND], 0.5, "Missing call: refund."),
        ({}, ["refund"], [REFUND, REFUND], 0.5, "not in the reference: refund"),
        ({}, [], [], 1, "Correct."),
        ({}, [], [REFUND], 0, "not in the reference"),
        ({"allow_extra": True}, [], [REFUND], 0, "not in the reference"),
        ({"allow_extra": True}, ["refund"], [FIND, REFUND], 1, "Correct."),
        ({"ordered": True}, ["find", "refund"], [REFUND, FIND], 0.5, "order must be: find, refund"),
        ({"ordered": True}, ["find"], [], 0, "Missing"),
    ],
)
def test_scores(settings, reference, made, score, feedback):
    result = ToolCallMatch(**settings)({"expected": reference}, "Done.", steps(*made))
    assert result.value == score and feedback in result.feedback


def test_calls_that_were_only_asked_for_are_read_from_the_output():
    assert textopt.tool_calls([], [{"name": "refund", "arguments": {"order": "A1"}}]) == [REFUND]
    assert textopt.tool_calls([], {"tool_calls": [REFUND]}) == [REFUND]
    assert textopt.tool_calls([], [{"name": "Ann", "age": 3}]) == []


@pytest.mark.parametrize(
    ("metric", "row", "message"),
    [
        (ToolCallMatch(), {"expected": "We will refund you."}, "not a list of tool names"),
        (ToolCallMatch(field="calls"), {"calls": ["refund"]}, "part of the system's input"),
        (ToolCallMatch(field="cals"), {"calls": ["refund"]}, "no reference"),
    ],
)
def test_bad_references_are_refused(metric, row, message):
    adapter = textopt.FunctionAdapter(lambda texts, row: pytest.fail("it ran"), metric)
    with pytest.raises(textopt.SetupError, match=message):
        textopt.evaluate({"s": "."}, adapter=adapter, rows=[row], run_dir=None)


def test_history_is_shown_once_and_a_loop_of_the_agent_stays_visible():
    ask, call, result = {"human": "Hi"}, {"ai": "find"}, {"tool": "nothing"}
    record = {"1": [ask, call, result], "2": [ask, call, result, call, result], "3": [ask]}
    assert without_repeated_history(record) == record | {
        "2": ["[3 earlier messages, as above]", call, result]
    }
    documents = {"1": ["a", "b"], "2": ["a", "b"]}
    assert without_repeated_history(documents) == documents
