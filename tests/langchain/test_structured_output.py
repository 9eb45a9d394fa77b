"""The descriptions of an output schema, and demos in the form in which the model must answer."""

import json
from typing import Annotated, Literal

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

import textopt_core as textopt
from graph_helpers import as_messages, calls_each_tool, graph_of, prompt, search_options
from textopt_core.testing import try_adapter
from textopt_core.testing.server import ChatRequest, keyword_models
from textopt_langchain import LangChainAdapter, apply, optimize_runnable, texts

ANSWER = {"queue": "billing", "notes": [{"text": "a"}]}
ROW = {"text": "x"}


class Note(BaseModel):
    text: str = Field(description="One sentence.")


class Ticket(BaseModel):
    """A routed ticket."""

    queue: Literal["billing", "shipping"] = Field(description="One word.")
    notes: list[Note] = Field(description="One word.")


class Queue(TypedDict):
    """The answer."""

    queue: Annotated[str, ..., "The queue."]


class Summary(BaseModel):
    title: str
    body: str


def answer_with(fields):
    def respond(request):
        if not (tools := request.body.get("tools")):
            return json.dumps(fields)
        function = {"name": tools[0]["function"]["name"], "arguments": json.dumps(fields)}
        return {"tool_calls": [{"id": "call", "type": "function", "function": function}]}

    return respond


def in_a_node(llm):
    def node(state):
        model = llm.with_structured_output(Ticket).with_retry()
        return {"answer": model.invoke([("system", "Route it."), state["text"]])}

    return graph_of(node=node) | (lambda state: state["answer"])


def agent_with(strategy):
    def make(llm):
        agent = create_agent(llm, system_prompt="Route it.", response_format=strategy(Ticket))
        return as_messages | agent | (lambda state: state["structured_response"])

    return make


@pytest.mark.parametrize(
    "make",
    [
        lambda llm: prompt("Route it.") | llm.with_structured_output(Ticket),
        lambda llm: (
            prompt("Route it.") | llm.with_structured_output(Ticket, method="function_calling")
        ),
        in_a_node,
        agent_with(ToolStrategy),
        agent_with(ProviderStrategy),
    ],
    ids=["json_schema", "function_calling", "node", "tool_strategy", "provider_strategy"],
)
def test_only_descriptions_change_and_the_class_is_kept(make, llm, server):
    server.respond, original, schema = answer_with(ANSWER), make(llm), Ticket.model_json_schema()
    adapter = LangChainAdapter(original, score=lambda row, output: 1)
    seed = {name: text for name, text in adapter.seed_candidate.items() if text}
    assert sorted(seed.values()) == [
        "A routed ticket.",
        "One sentence.",
        "One word.",
        "One word.",
        "Route it.",
    ]
    assert all('"shipping"' in each.context for each in adapter.components(seed).values())
    [origin] = adapter.origins()["schema.Ticket.notes"]
    assert origin["line"] == adapter.origins()["schema.Ticket.queue"][0]["line"] + 1
    new = {name: f"{text}<{name}>" for name, text in seed.items()}
    steps = try_adapter(adapter, new, ROW).steps
    assert {step.component for step in steps} == set(seed)
    output = apply(original, new).invoke(ROW)
    assert type(output) is Ticket and output == original.invoke(ROW)
    scored, applied, before = (json.dumps(request.body) for request in server.requests)
    assert scored == applied and Ticket.model_json_schema() == schema
    for name in seed:
        assert f"<{name}>" in scored
        scored = scored.replace(f"<{name}>", "")
    assert scored == before


def test_a_schema_that_a_node_defines_is_found(llm, server):
    def node(state):
        class Grade(BaseModel):
            """A grade."""

            score: str = Field(description="Yes or no.")

        return {"answer": type(llm.with_structured_output(Grade).invoke("x")) is Grade}

    server.respond, graph = answer_with({"score": "yes"}), graph_of(node=node)
    assert texts(graph) == {"schema.Grade": "A grade.", "schema.Grade.score": "Yes or no."}
    assert apply(graph, {"schema.Grade.score": "New."}).invoke(ROW)["answer"] is True
    schema = server.requests[0].body["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["score"]["description"] == "New."


def test_a_schema_that_is_not_sent_has_no_components(llm):
    chain = prompt("Route it.") | llm.with_structured_output(Ticket, method="json_mode")
    assert list(texts(chain)) == ["system", "demos"]


def test_each_prompt_is_told_only_of_its_own_model_call(llm):
    chain = (
        prompt("Sum up.")
        | llm
        | (lambda m: ROW)
        | prompt("Route.")
        | llm.with_structured_output(Queue)
    )
    adapter = LangChainAdapter(chain, score=lambda row, output: 1)
    components = adapter.components(adapter.seed_candidate)
    assert not components["step1.system"].context
    assert "The queue." in components["step2.system"].context


def test_a_search_improves_a_description(task, llm, server):
    def respond(request):
        field = request.body["response_format"]["json_schema"]["schema"]["properties"]["queue"]
        turns = [{"role": "system", "content": field["description"]}, request.body["messages"][-1]]
        return json.dumps({"queue": keyword_models(ChatRequest({"messages": turns}))})

    server.respond = respond
    chain = ChatPromptTemplate([("human", "{text}")]) | llm.with_structured_output(Queue)
    options = search_options(task, to_output=lambda out: out["queue"], demo_components=[])
    assert optimize_runnable(chain, frozen=["schema.Queue"], **options).test_gain > 0


def demo_turns(server, model, *outputs):
    demos = textopt.format_demos(textopt.Demo({"text": "q"}, each) for each in outputs)
    apply(prompt("Route it.") | model, {"demos": demos}).invoke(ROW)
    return server.requests[-1].body["messages"][1:-1]


@pytest.mark.parametrize("output", ["billing", {"queue": "billing"}, '{"queue": "billing"}'])
def test_a_demo_is_json_or_a_call_of_the_schemas_tool(llm, server, output):
    server.respond = answer_with(ANSWER)
    _, answer = demo_turns(server, llm.with_structured_output(Ticket), output)
    assert json.loads(answer["content"]) == {"queue": "billing"}
    model = llm.with_structured_output(Ticket, method="function_calling")
    _, answer, result = demo_turns(server, model, output)
    [call] = answer["tool_calls"]
    assert call["function"] == {"name": "Ticket", "arguments": '{"queue": "billing"}'}
    assert result["tool_call_id"] == call["id"]


def test_an_answer_that_fits_no_field_makes_no_demo(llm, server):
    server.respond, model = (
        answer_with({"title": "a", "body": "b"}),
        llm.with_structured_output(Summary),
    )
    assert len(demo_turns(server, model, "billing", {"title": "a", "body": "b"})) == 2
    adapter = LangChainAdapter(prompt("Sum up.") | model, score=lambda row, output: 1)
    assert adapter.demo_input("demos", ROW | {"expected": "billing"}) is None
    assert adapter.demo_input("demos", ROW | {"expected": {"title": "a"}}) == ROW


def test_a_harvested_tool_call_keeps_its_name(llm, server):
    def track(text: str):
        """Track a parcel."""

    server.respond, model = calls_each_tool, llm.bind_tools([track])
    adapter = LangChainAdapter(prompt("Help.") | model, score=lambda row, output: 1)
    _, step = try_adapter(adapter, adapter.seed_candidate, ROW).steps
    turns = demo_turns(server, model, step.output, step.output, "No tool is needed.")
    calls = [call for turn in turns for call in turn.get("tool_calls", ())]
    assert [call["function"]["name"] for call in calls] == ["track", "track"]
    assert calls[0]["id"] != calls[1]["id"] and turns[-1]["content"] == "No tool is needed."


def test_a_demo_copies_no_cache_marker():
    cached = {"type": "text", "text": "Policy.", "cache_control": {"type": "ephemeral"}}
    template = ChatPromptTemplate([("system", "Route."), ("human", [cached, {"text": "{text}"}])])
    demos = textopt.format_demos([textopt.Demo({"text": "q"}, "a")])
    _, asked, _, last = apply(template, {"demos": demos}).invoke(ROW).messages
    assert asked.content[0] == {"type": "text", "text": "Policy."} and last.content[0] == cached
