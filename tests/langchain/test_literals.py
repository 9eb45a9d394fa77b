"""Prompts that are plain strings in the application's code or files."""

import ast
import asyncio
import functools
import importlib
import json
import string
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import jinja2
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt, wrap_model_call
from langchain.chat_models import init_chat_model
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models.fake_chat_models import ParrotFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, Field

import textopt_core as textopt
from graph_helpers import State, calls_each_tool, graph_of, prompt, search_options
from textopt_core.testing import Refusal, try_adapter
from textopt_langchain import LangChainAdapter, apply, optimize_runnable, texts

ROUTE = "Route the ticket for {team}."
RULES = "Never promise money, and always be polite."
DATED = f"Today is {1 + 1} May. Answer {{text}} well."
PROMPTS = {"triage": {"system": "Sort the ticket."}, "unused": "Write a poem about it."}
ARTICLES = {"x": "Parcels arrive within five working days."}
JINJA = jinja2.Template("List for {{ name }}:{% for x in items %} <{{ x }}>{% endfor %} Be exact.")
ROW = {"text": "x"}
ADDED = ' New {"a": {"b": 1}} {other} 100% $5 {{ 7 * 7 }}'
SHAPES = {}


@dataclass
class Context:
    system_prompt: str = field(default=ROUTE)
    team: str = "support"


class Configuration(BaseModel):
    brief: str = Field(default="Summarize {text} in a line.")


def shape(*names, **options):
    return lambda make: SHAPES.setdefault(make.__name__, (make, list(names), options))[0]


def say(llm, *messages):
    return {"answer": llm.invoke(list(messages)).text}


def routing_graph(llm):
    def route(state, runtime):
        system = runtime.context.system_prompt.format(team=runtime.context.team)
        return say(llm, {"role": "system", "content": system}, state["text"])

    builder = StateGraph(State, context_schema=Context).add_node(route)
    return builder.add_edge(START, "route").compile()


@shape("system_prompt", context=Context())
def context_default(llm):
    return routing_graph(llm)


@shape("system_prompt", context={"system_prompt": "Mine, for {team}."})
def context_value(llm):
    return routing_graph(llm)


@shape("brief")
def configuration_default(llm):
    def node(state, config):
        given = {k: v for k, v in config["configurable"].items() if k == "brief"}
        return say(llm, HumanMessage(Configuration(**given).brief.format(text=state["text"])))

    return graph_of(node=node)


@shape("tone", config={"configurable": {"tone": "Be very kind."}})
def configurable_value(llm):
    def node(state, config):
        return say(llm, SystemMessage(config["configurable"].get("tone", "Be kind.")), "x")

    return graph_of(node=node)


@shape("node.system", "node.human", "RULES")
def f_strings(llm):
    def node(state):
        system = f"""
            You are {len(state):>3} steps in. {RULES}
              Be {"brief"!r} about it.
        """
        answer = say(llm, ("system", textwrap.dedent(system)), ("user", f"Ticket: {state['text']}"))
        if not answer:
            raise ValueError(f"The model gave no answer to {state}.")
        return answer | {"messages": [AIMessage("Thank you for the ticket.")]}

    return graph_of(node=node)


@shape("DATED")
def global_f_string(llm):
    return graph_of(node=lambda state: say(llm, DATED.format(text=state["text"])))


@shape("a.system", "b.system", "JINJA")
def other_template_syntaxes(llm):
    return graph_of(
        a=lambda s: say(llm, ("system", "Be 100%% exact on %s and %d." % (s["text"], 2))),  # noqa: UP031
        b=lambda s: say(llm, ("system", string.Template("Mind $x now.").substitute(x=s["text"]))),
        c=lambda s: say(llm, ("system", JINJA.render(name="Al", items=[1, 2]))),
    )


@shape("node.system", "node.system2")
def concatenation(llm):
    def node(state):
        system = f"You help {state['text']}"
        system += "\nQuote the article. " + ARTICLES[state["text"]]
        return say(llm, SystemMessage([{"type": "text", "text": system}]), "x")

    return graph_of(node=node)


@shape("PROMPTS.triage.system")
def dict_of_prompts(llm):
    return graph_of(node=lambda state: say(llm, ("system", PROMPTS["triage"]["system"]), "x"))


@shape("make.system", "make.human")
def template_in_a_cached_factory(llm):
    @functools.cache
    def make():
        turns = [
            ("system", 'Say {{"q": 1}}, not {{text}}, on {text}.'),
            ("user", "Hi you"),
            ("ai", "A"),
        ]
        return ChatPromptTemplate.from_messages([*turns, ("human", "Ticket: {text}")]) | llm

    return graph_of(node=lambda state: {"answer": make().invoke(state).text})


@shape("turn.system")
def dynamic_prompt_of_an_agent(llm):
    @dynamic_prompt
    def turn(request):
        return f"Help, in turn {len(request.messages)}."

    return RunnableLambda(lambda row: {"messages": ["x"]}) | create_agent(llm, middleware=[turn])


@shape("node.system_prompt")
def agent_made_in_a_node_with_its_own_thread(llm):
    def node(state):
        agent = create_agent(llm, system_prompt="Be the expert.", checkpointer=InMemorySaver())
        agent.invoke({"messages": ["x"]}, {"configurable": {"thread_id": "own"}})

    return graph_of(node=node)


@shape("middleware.system")
def middleware_with_no_async_form(llm):
    @wrap_model_call
    def middleware(request, handler):
        return handler(request.override(system_message=SystemMessage("Be the expert.")))

    return (lambda row: {"messages": ["x"]}) | create_agent(llm, middleware=[middleware])


@shape("RULES")
def variable_of_a_prompt(llm):
    chain = ChatPromptTemplate([("system", "{rules}")]) | llm
    return graph_of(node=lambda state: {"answer": chain.invoke({"rules": RULES}).text})


@shape("human")
def function_before_a_model(llm):
    return RunnableLambda(lambda row: f"Sort {row['text']} now.") | llm


@shape("brief", "brief2")
def attributes_of_objects(llm):
    class Desk:
        def __init__(self, brief):
            self.brief, self.calls = brief, 0

        def __call__(self, state):
            self.calls += 1
            return say(llm, ("system", self.brief), "x")

    return graph_of(a=Desk("Draft a reply."), b=Desk("Check the reply."))


def bodies(server, run):
    server.requests.clear()
    run()
    return [request.body for request in server.requests]


def check_round_trip(original, names, options, server, tmp_path):
    """The texts are found, and a rollout and the copy send the new ones. The original does not."""
    found = texts(original, **options)
    assert sorted(found) == sorted(names)
    assert not server.requests
    adapter, rollouts = LangChainAdapter(original, score=lambda row, output: 1, **options), []
    before = bodies(server, lambda: original.invoke(ROW, **options))
    assert bodies(server, lambda: try_adapter(adapter, found, ROW)) == before
    new = {name: f"{text.rstrip()} <{name}>{ADDED}" for name, text in found.items()}
    scored = bodies(server, lambda: rollouts.append(try_adapter(adapter, new, ROW)))
    assert {step.component for step in rollouts[0].steps} == set(names)
    shown = json.dumps(scored)
    for name in names:
        addition = json.dumps(f" <{name}>{ADDED}")[1:-1]
        assert addition in shown
        shown = shown.replace(addition, "")
    assert shown.replace("\\n", "") == json.dumps(before).replace("\\n", "")
    adapter.table(new).save(tmp_path / "texts.json")
    copy = apply(original, tmp_path / "texts.json", **options)
    assert bodies(server, lambda: copy.invoke(ROW, **options)) == scored
    assert texts(copy, **options) == new
    assert bodies(server, lambda: original.invoke(ROW, **options)) == before
    return adapter


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_is_found_and_sent(name, llm, server, tmp_path):
    make, names, options = SHAPES[name]
    check_round_trip(make(llm), names, options, server, tmp_path)


APPLICATION = {
    "__init__.py": "",
    "prompts.py": 'UNUSED = "Write a poem."\nGREET = ("é", "Greet the "\n    "customer.")[1]\n',
    "texts/agents.yaml": "router:\n  model: small\n  system: |\n    Route {text}.\n    Be exact.\n"
    "writer:\n  system: Write it up.\nspare:\n  system: Never used here.\n",
    "texts/checker.md": "Check {{ text }} twice.\n",
    "texts/spare.md": "Never used either.\n",
    "graph.py": """
from pathlib import Path

import jinja2
import yaml

HERE = Path(__file__).parent / "texts"
AGENTS = yaml.safe_load((HERE / "agents.yaml").read_text())


def load(name):
    with open(HERE / f"{name}.md") as file:
        return jinja2.Template(file.read())


def nodes(llm):
    def route(state):
        llm.invoke([("system", AGENTS["router"]["system"].format(text=state["text"])), "x"])

    def write(state):
        agents = yaml.safe_load((HERE / "agents.yaml").read_text())
        llm.invoke([("system", agents["writer"]["system"]), "x"])

    def check(state):
        llm.invoke(load("checker").render(text=state["text"]))

    def greet(state):
        from . import prompts

        llm.invoke([("system", prompts.GREET), "x"])

    return {"route": route, "write": write, "check": check, "greet": greet}
""",
}


def spanned(origin):
    lines = Path(origin["file"]).read_text("utf-8").split("\n")
    lines = lines[origin["line"] - 1 : origin["end_line"]]
    lines[-1] = lines[-1][: origin["end_column"]]
    return "\n".join(lines)[origin["column"] :]


def test_prompt_files_are_found_with_their_places(llm, server, tmp_path, monkeypatch):
    for name, source in APPLICATION.items():
        (path := tmp_path / "help_desk" / name).parent.mkdir(exist_ok=True)
        path.write_text(source, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    graph = graph_of(**importlib.import_module("help_desk.graph").nodes(llm))
    expected = {
        "AGENTS.router.system": ("yaml", "format", "|\n    Route {text}.\n    Be exact.\n"),
        "agents.writer.system": ("yaml", "plain", "Write it up."),
        "checker": ("file", "jinja2", "Check {{ text }} twice.\n"),
        "GREET": ("string", "plain", '"Greet the "\n    "customer."'),
    }
    origins = check_round_trip(graph, expected, {}, server, tmp_path).origins()
    found = {name: (o["kind"], o["syntax"], spanned(o)) for name, [o] in origins.items()}
    assert found == expected
    assert "agents.yaml:3" in str(texts(graph))
    for name in [name for name in sys.modules if name.startswith("help_desk")]:
        del sys.modules[name]


def test_defaults_f_strings_and_prompt_objects_have_their_places(llm):
    def origins(runnable):
        return LangChainAdapter(runnable, score=lambda row, output: 1).origins()

    [default], [written] = (
        origins(routing_graph(llm))["system_prompt"],
        origins(f_strings(llm))["node.human"],
    )
    assert (ast.literal_eval(spanned(default)), default["syntax"]) == (ROUTE, "format")
    assert (spanned(written), written["kind"]) == ("f\"Ticket: {state['text']}\"", "f-string")
    chain = origins(prompt("A text that stands only {{here}}.") | llm)
    assert "only {{here}}" in spanned(chain["system"][0]) and chain["demos"] == []


def test_the_winner_is_sent_with_any_context_that_does_not_set_the_text(task, llm, server):
    options = search_options(task, to_output=lambda state: state["answer"], context=Context())
    result = optimize_runnable(graph := routing_graph(llm), **options)
    assert result.test_gain > 0 and type(result.runnable) is type(graph)
    winner = result.best_candidate["system_prompt"]
    own = {"callbacks": [BaseCallbackHandler()], "configurable": {"user": "al"}}
    for context, sent in (
        (Context(team="sales"), winner.replace("{team}", "sales")),
        (
            Context(team="Route the ticket for me."),
            winner.replace("{team}", "Route the ticket for me."),
        ),
        (Context("Sort it for {team}."), "Sort it for support."),
        (Context(f"{ROUTE} Use French."), "Route the ticket for support. Use French."),
    ):
        result.runnable.invoke(ROW, own, context=context)
        assert server.requests[-1].turns[0] == ("system", sent)


def test_a_seed_from_the_context_replaces_the_default_too(llm, server):
    mine = Context("Mine, for {team}.")
    copy = apply(routing_graph(llm), {"system_prompt": "New, for {team}."}, context=mine)
    for context in (mine, Context()):
        copy.invoke(ROW, context=context)
        assert server.requests[-1].turns[0] == ("system", "New, for support.")


def test_another_context_is_another_task_and_another_key_is_not(task, llm):
    def evaluate(key, team):
        options = {"config": {"configurable": {"api_key": key}}, "context": Context(team=team)}
        adapter = LangChainAdapter(routing_graph(llm), score=lambda row, output: 1, **options)
        textopt.evaluate(adapter.seed_candidate, adapter=adapter, rows=task.rows(2), run_dir="run")

    evaluate("one", "sales")
    evaluate("two", "sales")
    with pytest.raises(textopt.SetupError, match="the context or the config"):
        evaluate("one", "legal")


def test_fields_may_move_and_may_not_be_lost(llm, server):
    def node(state):
        return say(llm, f"Notes: {state['answer']}\n\n{len(state)}\nQuestion: {state['text']}")

    graph, notes = graph_of(node=node), "{state['answer']}\n\n{len(state)}"
    copy = apply(graph, {"node.human": f"Q: {{state['text']}} N: {notes}"})
    copy.invoke({"answer": "a\nQuestion: b", "text": "c\nQuestion: d"})
    assert server.requests[-1].turns == [("user", "Q: c\nQuestion: d N: a\nQuestion: b\n\n3")]
    with pytest.raises(textopt.SetupError, match="lost the template variable"):
        apply(graph, {"node.human": notes})


@pytest.mark.parametrize("text", ["Be exact.", "Ticket: mine", "So: Be exact. Ticket: mine"])
def test_a_rows_own_text_is_never_rewritten(llm, server, text):
    def node(state):
        say(llm, ("system", "Be exact." + state["text"]), f"Ticket: {state['text']}")
        return say(llm, *state["messages"])

    graph = graph_of({"checkpointer": InMemorySaver()}, node=node)
    copy = apply(graph, {"node.system": "New.", "node.human": "Case: {state['text']}"})
    thread = {"configurable": {"thread_id": "mine"}}
    copy.invoke({"text": text, "messages": [text]}, thread)
    copy.invoke({"text": "x", "messages": ["x"]}, thread)
    first, second, _, later = (request.turns for request in server.requests)
    assert first == [("system", f"New.{text}"), ("user", f"Case: {text}")]
    assert second == later[:1] == [("user", text)]


def test_a_prompt_that_the_state_keeps_is_rewritten_in_every_turn(llm, server):
    def start(state):
        return {"messages": [] if len(state["messages"]) > 1 else [SystemMessage(RULES)]}

    nodes = {"start": start, "ask": lambda state: say(llm, *state["messages"])}
    copy = apply(graph_of({"checkpointer": InMemorySaver()}, **nodes), {"RULES": "New."})
    for text in ("one", "two"):
        copy.invoke({"messages": [text]}, {"configurable": {"thread_id": "mine"}})
        assert server.requests[-1].turns[1] == ("system", "New.")


def test_a_rows_copy_of_the_system_prompt_stays_beside_the_new_one(llm, server):
    graph = graph_of(node=lambda state: say(llm, SystemMessage(RULES), *state["messages"]))
    apply(graph, {"RULES": "New."}).invoke({"messages": [("system", RULES), ("user", RULES)]})
    assert [text for _, text in server.requests[-1].turns] == ["New.", RULES, RULES]


def test_what_a_tool_or_a_model_returned_is_never_rewritten(llm, server):
    @tool
    def look_up(text: str) -> str:
        """Find a ticket."""
        return "Ticket: from a tool"

    def node(state):
        reply = say(llm, f"Ticket: {state['text']}")["answer"]
        return say(llm, reply, look_up.invoke(state["text"]))

    server.respond = lambda request: "Ticket: from a model"
    apply(graph_of(node=node), {"node.human": "Case: {state['text']}"}).invoke(ROW)
    sent = [text for request in server.requests for _, text in request.turns]
    assert sent == ["Case: x", "Ticket: from a model", "Ticket: from a tool"]


def test_streaming_rewrites_once():
    model = ParrotFakeChatModel()

    async def node(state):
        return {"answer": "".join([c.text async for c in model.astream("Say it" + state["text"])])}

    copy = apply(graph_of(node=node), {"node.human": "Say it twice "})
    assert asyncio.run(copy.ainvoke(ROW))["answer"] == "Say it twicex"


def test_concurrent_rollouts_never_see_each_others_texts(llm, server):
    everyone = asyncio.Barrier(16)

    async def node(state):
        await everyone.wait()
        await llm.ainvoke([SystemMessage(RULES), state["text"]])

    adapter = LangChainAdapter(graph_of(node=node), score=lambda row, output: 1)
    context = SimpleNamespace(metadata={}, grade=lambda metric, *args: metric(*args))

    async def all_at_once():
        marks = [f"<{number}>" for number in range(16)]
        await asyncio.gather(
            *(adapter.rollout({"RULES": f"Do {m}"}, {"text": m}, context) for m in marks)
        )

    asyncio.run(all_at_once())
    assert len(server.requests) == 16
    assert all(r.turns[0][1] == f"Do {r.turns[1][1]}" for r in server.requests)


def test_a_system_prompt_that_no_component_covers_is_named_before_reflection(task, llm, caplog):
    def route(state):
        return say(llm, ("system", bytes.fromhex("526f7574652069742e").decode()), state["text"])

    def reflect(request):
        assert "The node 'route' sent a system prompt" in caplog.text
        return task.revise(request)

    graph = graph_of(note=lambda s: say(llm, ("system", RULES), *s["messages"]), route=route)
    options = search_options(task, reflect=reflect, run_dir="run")
    options["to_input"] = lambda row: {"text": row["text"], "messages": [("system", "The row's.")]}
    result = optimize_runnable(graph, **options)
    [message] = [each.message for each in result.warnings if each.code == "uncovered_prompt"]
    assert "'Route it.'" in message and "TextHandle" in message and len(result.candidates) > 1
    assert optimize_runnable(graph, **options).warnings == result.warnings


def test_a_model_made_in_a_node_is_charged_retried_once_and_not_cached(task, server):
    cache = InMemoryCache()

    def node(state):
        model = init_chat_model(
            "openai:gpt-4o-mini", base_url=server.base_url, api_key="none", cache=cache
        )
        try:
            return say(model, ("system", RULES), state["text"])
        except Exception:
            return {"answer": "Sorry."}

    server.respond = lambda r: Refusal(429, retry_after=0) if len(server.requests) == 1 else "ok"
    adapter = LangChainAdapter(graph_of(node=node), score=lambda row, out: out["answer"] == "ok")
    done = textopt.evaluate(
        adapter.seed_candidate, adapter=adapter, rows=task.rows(2), max_cost_usd=1
    )
    assert [each.score for each in done["candidate"].outcomes] == [1, 1]
    assert (len(server.requests), done.extra_attempts, cache._cache) == (3, 1, {})
    assert done.usage.cost_usd == pytest.approx(2 * (100 * 0.15 + 10 * 0.6) / 1e6)


def test_a_tool_that_a_node_binds_itself_gets_its_new_description(llm, server):
    def look_up(text: str) -> str:
        """Find a ticket."""

    def node(state):
        llm.bind_tools([look_up]).invoke([("system", RULES), "x"])

    server.respond = calls_each_tool
    graph = graph_of(node=node, agent=create_agent(llm, [look_up]))
    apply(graph, {"tool.look_up": "New."}).invoke({"messages": ["x"]})
    assert {r.body["tools"][0]["function"]["description"] for r in server.requests} == {"New."}
    adapter = LangChainAdapter(graph, score=lambda row, output: 1)
    assert "Find a ticket." in adapter.components(adapter.seed_candidate)["RULES"].context
