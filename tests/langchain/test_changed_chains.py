"""A run folder notices a chain's other endpoint or function."""

from operator import itemgetter

import pytest
from langchain_core.output_parsers import CommaSeparatedListOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

import textopt_core as textopt
from graph_helpers import graph_of, prompt
from textopt_langchain import LangChainAdapter


@pytest.mark.parametrize("as_graph", [False, True])
def test_another_endpoint_or_step_is_refused(task, llm, server, as_graph):
    def system(model, finish):
        chain = prompt("Route the ticket.") | model | StrOutputParser() | finish
        return graph_of(route=chain | (lambda text: {"answer": text})) if as_graph else chain

    def evaluate(runnable):
        adapter = LangChainAdapter(runnable, score=task.score)
        textopt.evaluate(adapter.seed_candidate, adapter=adapter, rows=task.rows(2), run_dir="run")

    first = system(llm, lambda text: text.strip())
    for each in (first, first, system(llm, lambda text: text.strip())):
        evaluate(each)
    assert len(server.requests) == 2
    with pytest.raises(textopt.SetupError, match="What changed: the code of <lambda>"):
        evaluate(system(llm, lambda text: text.upper()))
    other = ChatOpenAI(model="gpt-4o-mini", base_url="http://127.0.0.1:9", api_key="none")
    with pytest.raises(textopt.SetupError, match="What changed: a model's endpoint"):
        evaluate(system(other, lambda text: text.strip()))


def chain_of(
    server, example="billing", tone="kind", key="text", parser=None, top_k=1, system="Go."
):
    messages = [("system", system + " Be {tone}."), ("human", "Hi"), ("ai", example)]
    prompt = ChatPromptTemplate([*messages, ("human", "{text}")]).partial(tone=tone)
    model = ChatOpenAI(model="gpt-4o-mini", base_url=server.base_url, api_key="none")
    spare = ChatOllama(model="llama3.2", base_url=server.base_url, top_k=top_k)
    answer = model.with_fallbacks([spare]) | (parser or StrOutputParser())
    return {"text": itemgetter(key)} | prompt | answer


def evaluate(task, runnable, **options):
    adapter = LangChainAdapter(runnable, score=lambda row, output: 1, **options)
    textopt.evaluate(adapter.seed_candidate, adapter=adapter, rows=task.rows(2), run_dir="run")


@pytest.mark.parametrize(
    "change",
    [
        {"example": "bug"},
        {"tone": "curt"},
        {"key": "id"},
        {"parser": CommaSeparatedListOutputParser()},
        {"top_k": 2},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_changed_fixed_step_is_refused_and_another_candidate_is_not(task, server, change):
    for system in ("Go.", "Go.", "Route it."):
        evaluate(task, chain_of(server, system=system))
    assert len(server.requests) == 4
    with pytest.raises(textopt.SetupError, match="What changed: the steps of the chain"):
        evaluate(task, chain_of(server, **change))


def test_a_prompt_that_is_not_optimized_is_a_fixed_part(task, llm):
    def chain(wording):
        return ChatPromptTemplate([("system", "Route it."), ("human", wording)]) | llm

    evaluate(task, chain("Ticket: {text}"), components=["system"])
    with pytest.raises(textopt.SetupError, match="the fixed prompts"):
        evaluate(task, chain("Complaint: {text}"), components=["system"])


def test_the_order_of_a_graphs_nodes_is_noticed(task, llm):
    nodes = {"route": prompt("Route it.") | llm | (lambda reply: {}), "log": lambda state: {}}
    evaluate(task, graph_of(**nodes))
    with pytest.raises(textopt.SetupError, match="the steps of the chain"):
        evaluate(task, graph_of(**dict(reversed(nodes.items()))))
