"""What rollouts of graphs and agents may touch, and what they are seen to do."""

import asyncio
import functools
from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache as ModelCache
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableParallel, RunnablePassthrough
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy

import textopt_core as textopt
from graph_helpers import (
    State,
    as_messages,
    calls_each_tool,
    graph_of,
    last_text,
    prompt,
    search_options,
)
from helpers import codes
from textopt_core.testing import try_adapter
from textopt_langchain import LangChainAdapter, TextHandle, Turns, optimize_runnable, texts

ROW = {"text": "Ticket #1: my parcel"}
ROUTE = prompt("Route the ticket.")
count = 0


@tool
def look_up(text: str) -> str:
    """Find a ticket."""
    return f"Found {text}"


def answer(state):
    return state["answer"]


def node_of(chain):
    return lambda state: {"answer": chain.invoke(state).text}


def rollout(runnable, changes=None, row=ROW, score=lambda row, output: 1, **options):
    adapter = LangChainAdapter(runnable, score=score, **options)
    return try_adapter(adapter, adapter.seed_candidate | (changes or {}), row)


def test_thirty_two_candidates_at_once_never_mix_texts(llm, server):
    handle, everyone = TextHandle("tone", "Be kind."), asyncio.Barrier(32)

    async def wait(state):
        await everyone.wait()
        return {}

    def greet(state):
        return {"answer": llm.invoke([("system", handle()), ("user", state["text"])]).text}

    agent = create_agent(llm, [look_up], system_prompt="Help.")
    nodes = {"a": wait, "route": node_of(ROUTE | llm), "b": wait, "greet": greet, "help": agent}
    graph = graph_of({"checkpointer": InMemorySaver()}, **nodes)
    adapter = LangChainAdapter(graph, score=lambda row, output: 1, tools=True)
    names = [name for name, text in adapter.seed_candidate.items() if text]
    context = SimpleNamespace(metadata={}, grade=lambda metric, *args: metric(*args))
    server.respond = calls_each_tool

    async def all_at_once():
        rows = [{"text": f"<{n}>", "messages": [f"<{n}>"]} for n in range(32)]
        candidates = [{name: f"{name} {row['text']}" for name in names} for row in rows]
        await asyncio.gather(*map(adapter.rollout, candidates, rows, [context] * 32))
        await adapter.aclose()

    asyncio.run(all_at_once())
    assert (len(names), len(server.requests)) == (4, 32 * 4)
    for request in server.requests:
        (_, system), (_, mark), *_ = request.turns
        assert system.endswith(mark)
        assert all(
            t["function"]["description"].endswith(mark) for t in request.body.get("tools", ())
        )


def test_rollouts_leave_the_users_memory_alone_and_the_winner_has_it(task, llm, server):
    saver, store, cache, models = InMemorySaver(), InMemoryStore(), InMemoryCache(), ModelCache()
    cached, found = llm.model_copy(update={"cache": models}), []

    def route(state):
        found.append(len(get_store().search(("notes",))))
        get_store().put(("notes",), "by runtime", {})
        store.put(("notes",), "by name", {})
        return {"answer": (ROUTE | cached).invoke(state).text}

    builder = StateGraph(State).add_node(route, cache_policy=CachePolicy()).add_edge(START, "route")
    graph = builder.compile(checkpointer=saver, store=store, cache=cache)
    result = optimize_runnable(graph, **search_options(task, to_output=answer))
    assert result.test_gain > 0
    assert found == [0] * len(server.requests)
    assert len(server.requests) == result.metric_calls + result.test_metric_calls
    assert not (list(saver.list(None)) or store.list_namespaces() or cache._cache or models._cache)
    winner = result.runnable
    assert (winner.checkpointer, winner.store, winner.cache) == (saver, store, cache)
    winner.invoke(ROW, {"configurable": {"thread_id": "mine"}})
    assert list(saver.list(None)) and len(store.search(("notes",))) == 2


def test_a_store_can_be_filled_for_each_rollout(llm):
    def filled():
        store = InMemoryStore()
        store.put(("notes",), "plan", {"is": "gold"})
        return store

    def recall(state):
        return {"answer": get_store().get(("notes",), "plan").value["is"]}

    graph = graph_of({"store": InMemoryStore()}, route=node_of(ROUTE | llm), recall=recall)
    assert rollout(graph, make_store=filled, to_output=answer).output == "gold"


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_chat_history_is_fresh_too(llm, server):
    history = InMemoryChatMessageHistory()
    chat = ChatPromptTemplate([("system", "Help."), ("placeholder", "{past}"), ("human", "{text}")])
    keys = {"input_messages_key": "text", "history_messages_key": "past"}
    chain = RunnableWithMessageHistory(chat | llm, lambda session_id: history, **keys)
    rollout(chain, {"system": "New."}, to_input=lambda row: Turns([row, row]))
    assert [len(request.turns) for request in server.requests] == [2, 4]
    assert (server.requests[1].turns[0][1], history.messages) == ("New.", [])


def test_turns_share_a_thread_and_rows_are_not_changed(llm, server):
    agent = create_agent(llm, system_prompt="Help.", checkpointer=InMemorySaver())
    row = {"turns": [HumanMessage("one"), HumanMessage("two")]}
    before = repr(row)
    rollout(agent, row=row, to_input=lambda r: Turns({"messages": [m]} for m in r["turns"]))
    assert [text for _, text in server.requests[-1].turns] == ["Help.", "one", "unknown", "two"]
    assert repr(row) == before


def test_what_cannot_be_rebuilt_is_refused_before_any_spend_unless_frozen(task, llm, server):
    def log(state):
        global count
        count += 1
        return {"answer": llm.invoke([note]).text}

    note, options = SystemMessage("Take a note."), search_options(task, to_output=answer)
    graph = graph_of(log=log, route=node_of(ROUTE | llm))
    with pytest.raises(textopt.SetupError, match=r"(?s)'log\.system' cannot.*TextHandle"):
        optimize_runnable(graph, **options)
    assert not server.requests
    result = optimize_runnable(graph, frozen=["log.system"], **options)
    assert result.test_gain > 0
    assert count == result.metric_calls + result.test_metric_calls


def test_a_store_that_cannot_be_replaced_is_refused(llm):
    store = InMemoryStore()

    def log(state):
        global count
        count = store.put(("notes",), "key", {})

    with pytest.raises(textopt.SetupError, match="would write to your own"):
        rollout(graph_of(route=node_of(ROUTE | llm), log=log))


def test_a_run_that_reaches_no_text_stops_after_the_seeds_sweep(task, llm):
    factory = functools.cache(lambda: ROUTE | llm)
    graph = graph_of(route=lambda state: {"answer": ROUTE and factory().invoke(state).text})
    result = optimize_runnable(graph, **search_options(task, to_output=answer))
    assert (result.stop_reason, result.metric_calls, task.prompts) == ("nothing_to_change", 8, [])
    assert "No rollout used 'system'" in str(result)


@pytest.mark.parametrize("proposal", ["Route the ticket. Be quick.", "Route the", "Another"])
def test_a_text_that_only_seemed_to_be_sent_never_wins(task, llm, proposal):
    message, luck = SystemMessage("Route the ticket."), iter(range(1000))
    factory = functools.cache(lambda: message)
    graph = graph_of(route=lambda s: {"answer": message and llm.invoke([factory(), "x"]).text})
    changes = {"reflect": lambda prompt: proposal, "score": lambda row, output: next(luck)}
    changes["max_length"] = len(proposal)  # a cap below the seed's length lets a reply replace it
    result = optimize_runnable(graph, **search_options(task, **changes, run_dir="run"))
    assert result.best_candidate == {"system": "Route the ticket."}
    assert "unreached_texts" in codes(result) == codes(textopt.load_run("run"))
    assert optimize_runnable(graph, **search_options(task, **changes, run_dir="run")) == result


def test_nodes_with_the_same_wording_are_told_apart(llm):
    one, two = SystemMessage("Be of help to the user."), SystemMessage("Be of help to the user.")
    graph = graph_of(
        a=lambda state: {"answer": llm.invoke([one, "first"]).text},
        b=lambda state: {"answer": llm.invoke([two, "second"]).text},
    )
    for changes in ({}, {"a.system": f"{one.text} More."}, {"b.system": "Be of help"}):
        steps = [(step.component, step.input) for step in rollout(graph, changes).steps]
        assert steps == [("a.system", "first"), ("b.system", "second")]


def test_each_agent_has_its_own_calls_and_the_metric_sees_them_all(llm, server):
    expert = create_agent(llm, [look_up], system_prompt="Be the expert.")

    @tool
    def research(text: str) -> str:
        """Ask the expert."""
        return last_text(expert.invoke({"messages": [text]}))

    def score(row, output, steps):
        return [call["tool"] for call in steps.calls if "tool" in call] == ["research", "look_up"]

    server.respond = calls_each_tool
    agent = create_agent(llm, [research], system_prompt="Be the lead.")
    done = rollout(agent, to_input=as_messages, score=score)
    steps = {step.component: step for step in done.steps}
    assert (len(done.steps), done.score.value) == (2, 1)
    assert steps["agent.system"].input == ROW["text"]
    assert steps["agent.system"].calls == ({"tool": "research", "input": ROW, "output": "unknown"},)
    assert [call["output"] for call in steps["research.system"].calls] == [f"Found {ROW['text']}"]


def test_a_retrieval_belongs_to_the_prompts_that_wrote_and_read_it(llm, server):
    class Manual(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document(f"A page on {query}")]

    server.respond = lambda request: request.turns[0][1].split()[0].lower()
    text = llm | StrOutputParser()
    chain = RunnablePassthrough.assign(
        pages=prompt("Search.") | text | Manual(), mood=prompt("Feel.") | text
    ) | (prompt("Answer from {pages}") | text)
    retrieval = {"retriever": "Manual", "input": "search.", "output": ["A page on search."]}
    calls = {s.component: s.calls for s in rollout(chain).steps if "system" in s.component}
    assert calls == {"pages.system": (retrieval,), "mood.system": (), "step3.system": (retrieval,)}
    [mood] = [s for s in rollout(chain, chain_steps=True).steps if s.component == "mood.system"]
    assert {"step": "StrOutputParser", "input": "feel.", "output": "feel."} in mood.calls


def test_labelled_demos_go_only_to_the_last_node(task, llm):
    graph = graph_of(note=node_of(prompt("Take a note.") | llm), route=node_of(ROUTE | llm))
    search = {"optimizer": textopt.BootstrapSearchOptimizer(candidates=1), "max_metric_calls": 50}
    result = optimize_runnable(graph, **search_options(task, to_output=answer, **search))
    labels = result.candidates[1].texts
    assert labels["route.demos"] and not labels["note.demos"]
    assert result.test_gain > 0
    assert texts(result.runnable) == result.best_candidate


def test_prompts_that_render_alike_each_get_their_own_answer(llm, server):
    server.respond = lambda request: request.body["model"]
    chain = RunnableParallel({name: prompt("Help.") | llm.bind(model=name) for name in "ab"})
    outputs = {step.component: step.output for step in rollout(chain).steps}
    assert (outputs["a.system"], outputs["b.system"]) == ("a", "b")


def test_a_function_after_a_prompt_is_its_model_unless_a_real_one_follows(llm):
    [step, _] = rollout(ROUTE | (lambda value: "from another client")).steps
    assert (step.component, step.output) == ("system", "from another client")
    assert not rollout(ROUTE | (lambda value: value.messages[1:]) | llm).steps
