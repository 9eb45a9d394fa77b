"""A run folder notices a chain's other endpoint or function."""

import pytest
from langchain_core.output_parsers import StrOutputParser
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
