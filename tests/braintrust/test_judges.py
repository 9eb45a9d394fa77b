"""Model-graded scorers, through the real OpenAI client."""

import asyncio
import contextvars
import json
import threading
import time

import autoevals
import pytest
from autoevals import ClosedQA, EmbeddingSimilarity, Factuality, JSONDiff, Moderation
from autoevals.litellm import AsyncLiteLLMClient
from autoevals.ragas import ContextRelevancy
from openai import AsyncOpenAI, OpenAI

import textopt_core as textopt
from helpers import run
from textopt_braintrust import as_metric
from textopt_core.testing import KeywordTask, Refusal, try_adapter
from tracker_servers.base import Server, route

MODEL, API_KEY = "gpt-4o-mini", "judge-key-0123456789"
CHOICE = {"name": "select_choice", "arguments": json.dumps({"choice": "A", "reasons": "A subset."})}
VERDICT = {"tool_calls": [{"id": "1", "type": "function", "function": CHOICE}]}
ROW = {"text": "q", "expected": "a"}


@pytest.fixture
def client(server):
    server.respond = lambda request: VERDICT
    return OpenAI(base_url=server.base_url, api_key=API_KEY)


def scored(score, row=ROW):
    return try_adapter(textopt.FunctionAdapter(lambda t, r: "b", score), {"system": ""}, row).score


def brief(score, **options):
    """Four validation rollouts and no search."""

    class Idle(textopt.GepaOptimizer):
        async def search(self, search):
            pass

    return run(KeywordTask(4, 4), score=score, optimizer=Idle(), test_set=None, **options)


@pytest.mark.parametrize("scorer", [Factuality, Factuality(), JSONDiff(EmbeddingSimilarity())])
def test_a_judge_with_no_client_or_endpoint_is_refused(scorer, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(textopt.SetupError, match="client="):
        textopt.FunctionAdapter(lambda texts, row: "", [scorer])


@pytest.mark.filterwarnings("ignore:The api_key and base_url")
def test_an_endpoint_may_be_named_in_any_of_autoevals_ways(server, client, monkeypatch):
    def through_init():
        autoevals.init(client=client)
        return as_metric(Factuality(model=MODEL))

    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    assert scored(contextvars.copy_context().run(through_init)).value == 0.4
    assert scored(Factuality(model=MODEL, base_url=server.base_url)).value == 0.4
    monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
    assert scored(Factuality(model=MODEL)).feedback == "A subset."


@pytest.mark.parametrize("kind", [OpenAI, AsyncOpenAI, AsyncLiteLLMClient])
def test_each_429_is_one_request_and_one_retry_of_the_engine(server, kind):
    refusals = [Refusal(429, retry_after=0)] * 3
    server.respond = lambda request: refusals.pop() if refusals else VERDICT
    client = kind(base_url=server.base_url, api_key=API_KEY)
    model = f"openai/{MODEL}" if kind is AsyncLiteLLMClient else MODEL
    scorer = Factuality(model=model, client=client)
    result = brief(scorer, concurrency=1, max_cost_usd=1)
    assert (result.extra_attempts, len(server.requests), result.seed_score) == (3, 7, 0.4)
    assert result.usage.input_tokens == 4 * (100 + 100)
    assert result.usage.cost_usd == pytest.approx(4 * (0.001 + 100 * 0.15e-6 + 10 * 0.6e-6))
    assert scorer.client is client


def test_a_retry_of_one_judge_does_not_pay_the_other_again(server, client):
    refusals = [Refusal(500)] * 2
    server.respond = lambda r: refusals.pop() if refusals and r.body["model"] == MODEL else VERDICT
    brief([Factuality(model=model, client=client) for model in ("gpt-4o", MODEL)])
    assert sum(request.body["model"] == "gpt-4o" for request in server.requests) == 4


def test_judges_alone_can_use_up_the_dollar_cap(task, client):
    prices = {"judge": textopt.Price(1000, 0)}
    scorer = Factuality(model="judge", client=client)
    with pytest.raises(textopt.SetupError, match="'judge' is unknown"):
        run(task, score=scorer, max_cost_usd=1)
    result = run(task, score=scorer, max_cost_usd=1, prices=prices, concurrency=1, test_set=None)
    assert result.stop_reason == "max_cost_usd" and result.usage.cost_usd <= 1.101


def test_a_hanging_judge_times_out_and_is_tried_again(server, monkeypatch):
    """The loop's clock jumps past the time-out while the first request hangs."""
    released, loops, skipped = threading.Event(), set(), []

    def now(loop):
        loops.add(loop)
        return time.monotonic() + sum(skipped)

    def respond(request):
        if not skipped:
            skipped.append(301)
            for loop in list(loops):
                loop.call_soon_threadsafe(lambda: None)  # so that it looks at its clock
            released.wait(30)
        return VERDICT

    monkeypatch.setattr(asyncio.BaseEventLoop, "time", now)
    server.respond = respond
    client = AsyncOpenAI(base_url=server.base_url, api_key=API_KEY)
    result = brief(as_metric(Factuality(model=MODEL, client=client), timeout=300), concurrency=1)
    released.set()
    assert result.extra_attempts == 1 and result.candidates[0].scores == (0.4,) * 4


def test_a_refused_key_ends_the_run_and_is_not_shown(server, client):
    server.respond = lambda request: Refusal(401, f"{API_KEY} is wrong")
    with pytest.raises(textopt.RunError, match=r"\[redacted\] is wrong"):
        brief(Factuality(model=MODEL, client=client))


def test_what_a_judge_s_prompt_needs_comes_from_the_row_or_is_refused(server, client):
    choice = {"name": "select_choice", "arguments": '{"choice": "Y"}'}
    server.respond = lambda request: {"tool_calls": [{"id": "1", "function": choice}]}
    with pytest.raises(textopt.SetupError, match="ClosedQA needs 'criteria'"):
        scored(ClosedQA(model=MODEL, client=client))
    with pytest.raises(textopt.SetupError, match="needs 'context'"):
        scored(ContextRelevancy(client=client))
    scored(ClosedQA(model=MODEL, client=client), ROW | {"criteria": "from the row"})
    scored(ClosedQA.partial(criteria="fixed")(model=MODEL, client=client))
    first, second = (request.turns[0][1] for request in server.requests)
    assert "from the row" in first and "fixed" in second


class OtherEndpoints(Server):
    def is_authorized(self, request):
        return True

    @route("POST", "/responses")
    def respond(self, request):
        usage = {"input_tokens": 1000, "output_tokens": 1, "total_tokens": 1001}
        return {"output": [{"type": "function_call", "call_id": "1", **CHOICE}], "usage": usage}

    @route("POST", "/embeddings")
    def embed(self, request):
        return {"data": [{"embedding": [1.0, 0.0]}], "usage": {"prompt_tokens": 1}}

    @route("POST", "/moderations")
    def moderate(self, request):
        return {"results": [{"flagged": False, "category_scores": {}}]}


def test_responses_embeddings_and_moderation_are_metered_also_when_nested():
    with OtherEndpoints() as server:
        client = AsyncOpenAI(base_url=server.url, api_key=API_KEY)
        nested = JSONDiff(string_scorer=EmbeddingSimilarity(client=client))
        scorers = [Factuality(client=client), nested, Moderation(client=client)]
        result = brief(scorers, max_cost_usd=1)
    embedded = sum(request.path == "/embeddings" for request in server.requests)
    assert result.seed_score == pytest.approx(0.8) and embedded
    assert result.usage.input_tokens == 4 * (100 + 1000) + embedded
