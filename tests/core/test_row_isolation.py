"""Whatever a rollout does to its row, the next one and the user get the row as it was."""

import threading
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import pytest

import textopt_core as textopt
from textopt_core.protocols.rows import fields_of


@dataclass
class Chat:
    turns: list
    lock: object = None


def turns_of(row):
    return (fields_of(row) or vars(row))["turns"]


@pytest.mark.parametrize(
    "row",
    [
        {"turns": ["Hi"]},
        {"turns": ["Hi"], "lock": threading.Lock()},
        MappingProxyType({"turns": ["Hi"]}),
        Chat(["Hi"]),
        Chat(["Hi"], threading.Lock()),
        SimpleNamespace(turns=["Hi"], locks=[threading.Lock()]),
    ],
)
def test_the_system_and_the_metric_change_only_their_own_copy(row):
    def system(texts, row):
        turns_of(row).append("Hello")
        return len(turns_of(row))

    def score(row, output):
        turns_of(row).clear()
        return output

    adapter = textopt.FunctionAdapter(system, score, to_input=lambda row: turns_of(row).pop())
    evaluation = textopt.evaluate(
        {"text": "Chat."}, adapter=adapter, rows=[row], repeats=3, instance_id=id, run_dir=None
    )
    assert [each.score for each in evaluation["candidate"].outcomes] == [2, 2, 2]
    assert turns_of(row) == ["Hi"]


def test_a_retry_gets_the_row_as_it_was():
    attempts = []

    def system(texts, row):
        attempts.append(row.pop("text", None))
        if len(attempts) == 1:
            raise textopt.TransientError("overloaded")

    adapter = textopt.FunctionAdapter(system, lambda row, output: 1)
    textopt.evaluate({"text": "Chat."}, adapter=adapter, rows=[{"text": "Hi"}], run_dir=None)
    assert attempts == ["Hi", "Hi"]
