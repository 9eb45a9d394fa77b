"""The measurements through the real SDKs, against the loopback server."""

import json

import pytest
from langchain_core.prompts import ChatPromptTemplate

import textopt_core as textopt
from textopt_core.testing import keyword_models
from textopt_langchain import LangChainAdapter
from textopt_litellm import LiteLLMAdapter


def test_a_langchain_judge_is_charged_once_a_call(task, server, llm):
    def respond(request):
        prompt = request.turns[-1][1]
        if "GRADES" not in prompt:
            return keyword_models(request)
        return prompt[prompt.rindex("GRADES") :].replace(": N", ": 4")

    server.respond = respond
    chain = ChatPromptTemplate([("system", "Route the ticket."), ("human", "{text}")]) | llm
    adapter = LangChainAdapter(chain, score=textopt.Judge(llm, {"queue": "The right queue."}))
    evaluation = textopt.evaluate(
        adapter.seed_candidate, adapter=adapter, rows=task.rows(4), max_cost_usd=1
    )
    assert evaluation["candidate"].objectives == {"queue": 0.75}
    assert evaluation.usage.model_calls == len(server.requests) == 8
    assert evaluation.usage.cost_usd == pytest.approx(8 * (100 * 0.15 + 10 * 0.6) / 1e6)


def test_the_full_prompt_is_what_litellm_sent(task, server, monkeypatch, capsys):
    monkeypatch.setattr("textopt_core.engine.reporting.progress._can_redraw", lambda: True)
    adapter = LiteLLMAdapter(
        "openai/gpt-4o-mini",
        [{"role": "system", "content": "Route it."}, {"role": "user", "content": "Q: {text}"}],
        score=textopt.ExactMatch(),
        api_base=server.base_url,
        api_key="test-key-0123456789",
    )
    harvest = textopt.harvest_rollouts(adapter.seed_candidate, adapter=adapter, rows=task.rows(1))
    *shown, answer = json.loads(textopt.to_training_jsonl(harvest, prompt="full"))["messages"]
    assert (shown, answer["content"]) == (server.requests[0].body["messages"], "billing")
    assert "/1 rollouts" in capsys.readouterr().err
