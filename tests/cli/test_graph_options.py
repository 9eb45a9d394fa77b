"""The options that a command passes on to a graph."""

from pathlib import Path

GRAPH = """
from dataclasses import dataclass
from typing import TypedDict

from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph

class State(TypedDict):
    text: str

@dataclass
class Context:
    team: str
    system_prompt: str = "Route it for {team}."

def route(state, config, runtime):
    system = runtime.context.system_prompt.format(team=runtime.context.team)
    model = ChatOpenAI(model=config["configurable"]["model"])
    model.invoke([("system", system), ("user", f"Ticket: {state['text']}")])

graph = StateGraph(State, context_schema=Context).add_node(route).add_edge(START, "route").compile()
"""


def test_a_graph_gets_its_context_and_config(cli, server):
    Path("graph_app.py").write_text(GRAPH)
    Path("rows.csv").write_text("text,expected\nmy parcel,shipping\n")
    cli(
        "evaluate graph_app.py:graph --data rows.csv --context team=sales "
        "--configurable model=gpt-4o --component system_prompt --tools --copy-objects --json"
    )
    [request] = server.requests
    assert request.turns == [("system", "Route it for sales."), ("user", "Ticket: my parcel")]
    assert request.body["model"] == "gpt-4o"
