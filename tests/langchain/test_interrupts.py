"""A graph that pauses is resumed as the user says, or ends the run. A pause is never scored."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import textopt_core as textopt
from graph_helpers import State, as_messages, calls_each_tool, graph_of, last_text, prompt
from textopt_langchain import LangChainAdapter, optimize_runnable

ROW = {"text": "my invoice", "expected": "billing"}


@pytest.fixture(params=[InMemorySaver, lambda: None], ids=["checkpointer", "no checkpointer"])
def saver(request):
    return request.param()


@pytest.fixture
def route(llm):
    chain = prompt("Route the ticket.") | llm
    return lambda state: {"answer": chain.invoke(state).text}


def outcome(runnable, score=lambda row, output: 1, **options):
    adapter = LangChainAdapter(runnable, score=score, **options)
    evaluation = textopt.evaluate(adapter.seed_candidate, adapter=adapter, rows=[ROW], run_dir=None)
    return evaluation["candidate"].outcomes[0]


def refund(text: str) -> str:
    """Refund an order."""
    return "The invoice was refunded."


def guarded_agent(llm, saver):
    middleware = [HumanInTheLoopMiddleware({"refund": True})]
    return create_agent(
        llm, [refund], system_prompt="Route it.", middleware=middleware, checkpointer=saver
    )


def ask(state):
    return {"text": interrupt({"confirm": state["text"]})}


def test_a_search_stops_at_a_pause_before_it_reflects(task, llm, server, saver):
    server.respond = calls_each_tool
    with pytest.raises(textopt.RunError, match=r'paused at an interrupt.*on_interrupt="approve"'):
        optimize_runnable(
            guarded_agent(llm, saver),
            training_set=task.training_set,
            to_input=as_messages,
            score=lambda row, output: pytest.fail("a pause was scored"),
            reflect=task.reflect,
            max_metric_calls=100,
        )
    assert not task.prompts and len(server.requests) <= 16


def test_approved_tool_calls_run_and_reach_the_metric(llm, server, saver):
    def respond(request):
        role, text = request.turns[-1]
        return text if role == "tool" else calls_each_tool(request)

    server.respond = respond

    def score(row, output, steps):
        return textopt.tool_calls(steps) == [{"name": "refund", "args": {"text": "my invoice"}}]

    options = {"to_input": as_messages, "to_output": last_text, "on_interrupt": "approve"}
    found = outcome(guarded_agent(llm, saver), score, **options)
    assert (found.output, found.score) == ("The invoice was refunded.", 1)
    assert saver is None or not list(saver.list(None))


@pytest.mark.parametrize("where", ["interrupt_before", "interrupt_after"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_breakpoint(route, saver, where, is_nested):
    nodes = {"first": lambda state: {}, "second": lambda state: {}, "route": route}
    if is_nested:
        graph = graph_of({"checkpointer": saver}, inner=graph_of({where: ["second"]}, **nodes))
    else:
        graph = graph_of({where: ["second"], "checkpointer": saver}, **nodes)
    with pytest.raises(textopt.RunError, match="paused at interrupt_before or interrupt_after"):
        outcome(graph)
    assert outcome(graph, on_interrupt="approve").output["answer"] == "billing"


def test_a_function_answers_each_interrupt_also_of_parallel_nodes(route, saver):
    builder = StateGraph(State).add_sequence([("ask", ask), ("route", route)])
    builder.add_node("note", lambda state: {"messages": [interrupt("note")]})
    graph = builder.add_edge(START, "ask").add_edge(START, "note").compile(checkpointer=saver)

    async def answer(value, row):
        return "noted" if value == "note" else f"{value['confirm']}, for {row['expected']}"

    state = {"messages": ["noted"], "text": "my invoice, for billing", "answer": "billing"}
    assert outcome(graph, on_interrupt=answer).output == state
    assert outcome(graph.with_retry(), on_interrupt=answer).output == state
    with pytest.raises(textopt.RunError, match=r"interrupt\(\) of its own"):
        outcome(graph, on_interrupt="approve")
    with pytest.raises(textopt.RunError, match=r"on_interrupt.* raised KeyError"):
        outcome(graph, on_interrupt=lambda value, row: row["missing"])


def test_a_workflow_of_the_functional_api(route, saver):
    @entrypoint(checkpointer=saver)
    def workflow(row):
        return route(ask(row))["answer"]

    with pytest.raises(textopt.RunError, match="paused"):
        outcome(workflow)
    assert outcome(workflow, on_interrupt=lambda value, row: "invoice").output == "billing"


def test_a_tool_that_pauses_counts_once(llm, server):
    def pay(text: str) -> str:
        """Pay an invoice."""
        return interrupt("Pay?")

    server.respond = calls_each_tool
    found = outcome(
        create_agent(llm, [pay], system_prompt="Route it."),
        lambda row, output, steps: len(textopt.tool_calls(steps)),
        to_input=as_messages,
        on_interrupt=lambda value, row: "Paid.",
    )
    assert found.score == 1 and [each["output"] for each in found.steps[0].calls] == ["Paid."]


def test_a_pause_inside_a_chain_is_noticed_unless_the_chain_resumes_it(route):
    graph = graph_of({"checkpointer": InMemorySaver()}, ask=ask, route=route)
    chain = graph | RunnableLambda(lambda state: state["answer"])
    with pytest.raises(textopt.RunError, match="Pass the graph itself"):
        outcome(chain, on_interrupt=lambda value, row: "yes")

    def resume_it(row):
        graph.invoke(row)
        return graph.invoke(Command(resume="invoice"))["answer"]

    assert outcome(RunnableLambda(resume_it)).output == "billing"


def test_a_graph_that_never_stops_pausing_fails_its_row(route):
    def insist(state):
        while True:
            interrupt("Again?")

    with pytest.raises(textopt.RunError, match=r"no score.*paused again after 50 resumes"):
        outcome(graph_of(route=route, insist=insist), on_interrupt=lambda value, row: "no")


def test_another_value_is_refused(route):
    with pytest.raises(textopt.SetupError, match='takes "approve", or a function'):
        LangChainAdapter(graph_of(route=route), score=textopt.ExactMatch(), on_interrupt=True)
