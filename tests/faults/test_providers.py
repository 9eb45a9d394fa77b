"""A misbehaving provider on loopback, through each library's own client."""

import itertools
import re
from dataclasses import replace

import dspy
import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI

import textopt_core as textopt
from helpers import OPTIMIZERS, codes, splits
from textopt_core.testing import KeywordTask, Mishap, Refusal, Unreliable
from textopt_core.testing.server import keyword_models
from textopt_dspy import DSPyAdapter
from textopt_langchain import LangChainAdapter
from textopt_litellm import LiteLLMAdapter, LiteLLMModel

KEY = "test-key-0123456789"


def through_litellm(url, headers, timeout):
    connection = {"api_base": url, "api_key": KEY, "extra_headers": headers, "timeout": timeout}
    messages = [{"role": "system", "content": "Route it."}, {"role": "user", "content": "{text}"}]
    adapter = LiteLLMAdapter("openai/gpt-4o-mini", messages, score=KeywordTask.score, **connection)
    return adapter, LiteLLMModel("openai/gpt-4o-mini", **connection)


def through_langchain(url, headers, timeout):
    llm = ChatOpenAI(
        model="gpt-4o-mini", base_url=url, api_key=KEY, default_headers=headers, timeout=timeout
    )
    prompt = ChatPromptTemplate([("system", "Route it."), ("human", "{text}")])
    return LangChainAdapter(prompt | llm | StrOutputParser(), score=KeywordTask.score), llm


def through_dspy(url, headers, timeout):
    async def score(datum, output):
        return await KeywordTask.score(datum, output.expected)

    program = dspy.Predict(dspy.Signature("text -> expected", "Route it."))
    connection = {"api_base": url, "api_key": KEY, "extra_headers": headers, "timeout": timeout}
    program.lm = dspy.LM("openai/gpt-4o-mini", model_type="chat", **connection)
    return DSPyAdapter(program, score=score), program.lm


def answer(request):
    reply = keyword_models(request)
    if "<expected>" not in request.turns[0][1] or len(request.turns) == 1:
        return reply
    return f"<expected>\n{re.sub(r'</?expected>', '', reply).strip()}\n</expected>"


@pytest.fixture(params=[through_litellm, through_langchain, through_dspy], ids=lambda f: f.__name__)
def optimize(request, server):
    server.respond = answer

    def go(headers=None, timeout=60, **changes):
        server.requests.clear()
        adapter, reflect = request.param(server.base_url, headers, timeout)
        options = splits(KeywordTask(16, 4, 2)) | {"max_metric_calls": 26} | changes
        return textopt.optimize(
            seed_candidate=adapter.seed_candidate, adapter=adapter, reflect=reflect, **options
        )

    return go


def findings(result):
    """All of a result but what the faults cost."""
    return replace(result, extra_attempts=0, usage=None, test_usage=None, audit=None)


def calls(result):
    return result.metric_calls + result.test_metric_calls + result.reflection_calls


def assert_no_retries_but_ours(server, result, replies_without_choices):
    """DSPy takes such a reply for a text that it cannot parse, and asks once more by itself."""
    is_dspy = "<expected>" in server.requests[0].turns[0][1]
    unexplained = len(server.requests) - calls(result) - result.extra_attempts
    assert 0 <= unexplained <= replies_without_choices * is_dspy


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda kind: kind.__name__)
def test_one_call_in_five_failing_changes_no_score(optimize, server, optimizer):
    clean = optimize(optimizer=optimizer())
    server.respond = provider = Unreliable(answer, seed=OPTIMIZERS.index(optimizer))
    result = optimize(optimizer=optimizer())
    assert len(clean.candidates) > 1 and clean.candidates[0].failed == 0
    assert findings(result) == findings(clean)
    assert 0 < result.extra_attempts <= provider.served.total()
    assert_no_retries_but_ours(server, result, provider.served[Mishap.NO_CHOICES])


@pytest.mark.parametrize("fault", [Mishap.EMPTY, Mishap.CUT_OFF, Mishap.NO_CHOICES])
def test_a_botched_reply_costs_one_request_and_fails_no_row(optimize, server, fault):
    met = set()

    def respond(request):
        is_reflection = len(request.turns) == 1
        if is_reflection in met:
            return answer(request)
        met.add(is_reflection)
        return fault

    server.respond = respond
    result = optimize(
        optimizer=textopt.GepaOptimizer(max_iterations=1), concurrency=1, test_set=None
    )
    assert (result.seed_score, result.candidates[0].failed) == (1 / 4, 0)
    assert result.extra_attempts == 2
    assert_no_retries_but_ours(server, result, fault is Mishap.NO_CHOICES)


def test_a_hang_is_given_up_and_tried_again(optimize, server):
    count = itertools.count()
    server.respond = lambda request: answer(request) if next(count) else Mishap.HANG
    result = optimize(optimizer=textopt.GepaOptimizer(max_iterations=1), test_set=None, timeout=0.5)
    assert result.seed_score == 1 / 4 and result.extra_attempts >= 1
    assert len(server.requests) <= calls(result) + result.extra_attempts


@pytest.mark.parametrize(
    "refusal", [Refusal(429, "Top up.", "insufficient_quota"), Refusal(503)], ids=["quota", "down"]
)
def test_a_run_that_the_provider_ends_resumes_to_the_clean_one(optimize, server, tmp_path, refusal):
    clean, count = optimize(), itertools.count()
    server.respond = lambda request: answer(request) if next(count) < 4 else refusal
    with pytest.raises(textopt.RunError, match=r"was refused|keeps failing"):
        optimize(run_dir=tmp_path)
    server.respond = answer
    assert findings(optimize(run_dir=tmp_path)) == findings(clean)
    assert len(server.requests) == calls(clean) - 4


def test_an_empty_reflection_is_rejected_and_charged(optimize, server):
    server.respond = lambda request: "" if len(request.turns) == 1 else answer(request)
    result = optimize(optimizer=textopt.GepaOptimizer(max_iterations=2))
    assert result.best_id == 0 and "reflections_cut_off" in codes(result)
    assert result.usage.model_calls == result.metric_calls + result.reflection_calls


def test_no_sampling_setting_is_sent_that_the_user_did_not_give(optimize, server):
    optimize(optimizer=textopt.GepaOptimizer(max_iterations=1))
    assert {name for r in server.requests for name in r.body} <= {"model", "messages", "stream"}


def test_a_key_in_a_header_is_stored_nowhere(optimize, server, tmp_path):
    secret = "gateway0123456789"
    server.respond = lambda request: (
        Refusal(400, f"Bad request from {secret}") if "#17" in str(request) else answer(request)
    )
    optimize(headers={"x-gateway-key": secret}, run_dir=tmp_path, max_metric_calls=20)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"Bad request from [redacted]" in stored and secret.encode() not in stored
