"""An agent's tool calls as a metric gets them, and its trajectory as reflection reads it."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

import textopt_core as textopt
from graph_helpers import as_messages, calls_each_tool, prompt
from textopt_langchain import LangChainAdapter, Turns


def lookup(text: str) -> str:
    """Look something up."""
    return f"Result of {text}."


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"id": f"{name}{arguments}", "type": "function", "function": function}]}


def run(runnable, score, expected="done", **options):
    adapter = LangChainAdapter(runnable, score=score, **{"to_input": as_messages} | options)
    rows = [{"text": "Help.", "expected": expected}]
    evaluation = textopt.evaluate(adapter.seed_candidate, adapter=adapter, rows=rows, run_dir=None)
    [outcome] = evaluation["candidate"].outcomes
    return outcome, json.dumps(adapter.evidence("system", outcome))


def test_calls_count_in_order_whether_or_not_they_ran_but_structured_output_does_not(llm, server):
    class Answer(BaseModel):
        queue: str

    replies = [call("lookup", text="a"), call("made_up"), call("lookup", text="b")]
    script = iter([*replies, call("Answer", queue="billing")])
    server.respond = lambda request: next(script)
    agent = create_agent(llm, [lookup], system_prompt="Help.", response_format=ToolStrategy(Answer))
    expected = [{"name": "lookup", "args": {"text": "a"}}, "made_up", "lookup"]
    outcome, _ = run(agent, textopt.ToolCallMatch(ordered=True), expected)
    assert (outcome.score, outcome.feedback) == (1, "Correct.")


@pytest.mark.parametrize("choice", [None, "any", "lookup"])
def test_the_calls_of_a_chain_that_runs_no_tool(llm, server, choice):
    server.respond = calls_each_tool
    chain = prompt("Help.") | llm.bind_tools([lookup], tool_choice=choice)
    assert run(chain, textopt.ToolCallMatch(), ["lookup"], to_input=None)[0].score == 1


@pytest.mark.parametrize("chain_steps", [False, True])
def test_a_long_loop_is_read_without_its_repeated_history(llm, server, chain_steps):
    def respond(request):
        done = sum(role == "tool" for role, _ in request.turns)
        return call("lookup", text=f"step {done}") if done < 10 else "done"

    server.respond = respond
    agent = create_agent(llm, [lookup], system_prompt="Help.")
    _, evidence = run(agent, lambda row, output: 0, chain_steps=chain_steps)
    assert all(1 <= evidence.count(f"Result of step {n}.") <= 3 for n in range(10))


def test_a_long_conversation_is_read_without_its_repeated_history(llm, server):
    server.respond = lambda request: f"Reply {len(request.turns)}."
    agent = create_agent(llm, system_prompt="Help.", checkpointer=InMemorySaver())
    turns = Turns(as_messages({"text": f"Question {n}."}) for n in range(10))
    _, evidence = run(agent, lambda row, output: 0, to_input=lambda row: turns)
    assert all(1 <= evidence.count(f"Question {n}.") <= 3 for n in range(10))
    assert "[17 earlier messages, as above]" in evidence
