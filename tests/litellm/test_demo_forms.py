import json

import pytest
from pydantic import BaseModel

import textopt_core as textopt
from textopt_litellm import LiteLLMAdapter

TOOL = {
    "type": "function",
    "function": {"name": "route", "parameters": {"type": "object", "properties": {"queue": {}}}},
}


class Ticket(BaseModel):
    queue: str


def sent(answer, **settings):
    question = {"role": "user", "content": "{text}", "cache_control": {"type": "ephemeral"}}
    adapter = LiteLLMAdapter("openai/gpt-4o-mini", [question], score=lambda row, out: 1, **settings)
    demos = textopt.format_demos([textopt.Demo({"text": "My invoice"}, answer)])
    return adapter.messages({"demos": demos}, {"text": "My parcel"})


@pytest.mark.parametrize(
    ("answer", "choice"),
    [([{"name": "route", "arguments": {"queue": "billing"}}], "auto"), ("billing", "required")],
)
def test_a_demo_of_a_tool_call_is_a_tool_call_with_a_result(answer, choice):
    _, reply, result, _ = sent(answer, tools=[TOOL], tool_choice=choice)
    [call] = reply["tool_calls"]
    assert call["function"] == {"name": "route", "arguments": '{"queue": "billing"}'}
    assert (result["role"], result["tool_call_id"]) == ("tool", call["id"])


def test_a_bare_answer_takes_the_form_of_the_output_schema():
    assert json.loads(sent("billing", response_format=Ticket)[1]["content"]) == {"queue": "billing"}


def test_a_demo_copies_no_cache_marker():
    assert ["cache_control" in each for each in sent("billing")] == [False, False, True]
