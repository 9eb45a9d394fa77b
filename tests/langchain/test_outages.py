"""A provider's failure is never a score, whatever the application does about it."""

import itertools

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, ModelRetryMiddleware
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy

import textopt_core as textopt
from graph_helpers import State, last_text, prompt
from textopt_core.testing import Refusal
from textopt_core.testing.server import Mishap
from textopt_langchain import LangChainAdapter

ROW = {"text": "x", "messages": ["x"], "expected": "billing"}


def step(llm, system="Route it."):
    return prompt(system) | llm | StrOutputParser()


def agent_with(llm, middleware):
    return create_agent(llm, system_prompt="Route it.", middleware=[middleware]) | last_text


def apologizing(runnable):
    def call(given):
        try:
            return runnable.invoke(given)
        except Exception:
            return "Sorry."

    return RunnableLambda(call)


def caught(llm):
    return apologizing(step(llm))


def caught_before_another_step(llm):
    return RunnablePassthrough.assign(note=caught(llm)) | step(llm, "Mind the note: {note}")


def caught_around_a_tool(llm):
    chain = step(llm)

    @tool
    def route(text: str) -> str:
        """Pick the queue."""
        return chain.invoke({"text": text})

    return apologizing(route)


def fixed_fallback(llm):
    return step(llm).with_fallbacks([RunnableLambda(lambda row: "Sorry.")])


def fixed_fallback_before_another_step(llm):
    return fixed_fallback(llm) | (lambda note: {"text": note}) | step(llm, "Mind the note.")


def error_as_the_answer(llm):
    return agent_with(llm, ModelRetryMiddleware(max_retries=0))


def retried(llm):
    return step(llm).with_retry(wait_exponential_jitter=False)


def retried_node(llm):
    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)
    node = step(llm) | (lambda answer: {"answer": answer})
    builder = StateGraph(State).add_node("route", node, retry_policy=policy)
    return builder.add_edge(START, "route").compile() | (lambda state: state["answer"])


def other_model(llm):
    return step(llm.with_fallbacks([llm.bind(model="gpt-4o")]))


def other_chain(llm):
    return step(llm).with_fallbacks([step(llm, "Pick a queue.")])


def other_model_of_an_agent(llm):
    return agent_with(llm, ModelFallbackMiddleware(llm))


def evaluate(server, runnable, failure, score=None, failing=0):
    """One row, of which one request fails. Gives its score and how often it was rolled out."""
    count, rollouts = itertools.count(), []
    server.respond = lambda request: failure if next(count) == failing else "billing"
    counted = RunnableLambda(lambda row: rollouts.append(row) or row) | runnable
    adapter = LangChainAdapter(counted, score=score or textopt.ExactMatch())
    done = textopt.evaluate(adapter.seed_candidate, adapter=adapter, rows=[ROW], run_dir=None)
    return done["candidate"].score, len(rollouts)


@pytest.mark.parametrize("failure", [Refusal(429), Mishap.NO_CHOICES], ids=["429", "no choices"])
@pytest.mark.parametrize(
    "make",
    [
        caught,
        caught_before_another_step,
        caught_around_a_tool,
        fixed_fallback,
        fixed_fallback_before_another_step,
        error_as_the_answer,
    ],
)
def test_a_rollout_that_went_on_without_the_answer_is_tried_again(llm, server, make, failure):
    assert evaluate(server, make(llm), failure) == (1, 2)


@pytest.mark.parametrize(
    "make", [retried, retried_node, other_model, other_chain, other_model_of_an_agent]
)
def test_the_applications_own_retry_or_other_model_counts(llm, server, make):
    assert evaluate(server, make(llm), Refusal(429)) == (1, 1)


def test_a_caught_error_that_is_the_rows_own_is_scored(llm, server):
    assert evaluate(server, caught(llm), Refusal(400)) == (0, 1)


def test_a_metric_that_catches_its_judges_outage_is_tried_again_alone(llm, server):
    def judge(row, output):
        return caught(llm).invoke(row) == output

    assert evaluate(server, step(llm), Refusal(429), judge, failing=1) == (1, 1)
