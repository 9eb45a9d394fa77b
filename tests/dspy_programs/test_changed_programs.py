"""A run folder notices a program's other endpoint or code, and a program cannot change a row."""

from typing import Literal

import dspy
import pytest

import textopt_core as textopt
from textopt_dspy import DSPyAdapter


def evaluate(program, triage, rows):
    adapter = DSPyAdapter(program, score=triage.metric)
    return textopt.evaluate(
        adapter.seed_candidate, adapter=adapter, rows=rows, repeats=2, run_dir="run"
    )


def test_another_endpoint_or_forward_is_refused(triage):
    class Direct(triage.kind):
        def forward(self, ticket):
            return self.route(topic=ticket)

    rows = triage.examples[:1]
    for program in (triage.program, triage.program, triage.kind()):
        assert evaluate(program, triage, rows).metric_calls == 2
    with pytest.raises(textopt.SetupError, match="the code of forward"):
        evaluate(Direct(), triage, rows)
    other = triage.lm.copy(api_base="http://127.0.0.1:9")
    with dspy.context(lm=other), pytest.raises(textopt.SetupError, match="endpoint"):
        evaluate(triage.program, triage, rows)


def test_a_program_changes_only_its_copy_of_a_row(triage):
    class Popping(triage.kind):
        def forward(self, ticket, turns):
            return self.route(topic=turns.pop())

    row = dspy.Example(ticket="my invoice", turns=["my invoice"], queue="billing")
    assert evaluate(Popping(), triage, [row.with_inputs("ticket", "turns")]).test_score == 1
    assert row.turns == ["my invoice"]


def test_a_chat_that_ends_in_the_answer_is_refused(triage):
    turns = [{"role": "user", "content": "My invoice"}, {"role": "assistant", "content": "Billing"}]
    row = dspy.Example(messages=turns, queue="billing").with_inputs("messages")
    with pytest.raises(textopt.SetupError, match="the assistant's turn"):
        evaluate(dspy.Predict("messages -> queue"), triage, [row])


@pytest.mark.parametrize("change", [{"desc": "One word."}, {"type_": Literal["billing", "bug"]}])
def test_a_changed_field_of_a_signature_is_refused(triage, change):
    rows = triage.examples[:1]
    for program in (triage.program, triage.kind()):
        evaluate(program, triage, rows)
    program.route.signature = program.route.signature.with_updated_fields("queue", **change)
    with pytest.raises(textopt.SetupError, match="What changed: the signature of route"):
        evaluate(program, triage, rows)
