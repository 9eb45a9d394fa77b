"""Every call is charged once, at the price of what its reply reports."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace

import dspy
import pytest
from anthropic import Anthropic
from autoevals import Factuality
from langchain_openai import OpenAIEmbeddings
from openai import OpenAI
from pydantic import BaseModel

import provider_apis as apis
import textopt_core as textopt
from helpers import run
from provider_apis import KEY, chain, completion, evaluate, function, message
from textopt_core.engine.task.system_identity import packages_used_by
from textopt_dspy import DSPyAdapter
from textopt_litellm import LiteLLMAdapter

TURNS = [{"role": "user", "content": "Hi"}]
MINI, SONNET = 0.000156, 0.00315  # for 1,000 tokens in and 10 out


def cache_write(lifetime):
    written = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0}
    written[f"ephemeral_{lifetime}_input_tokens"] = 1000
    return {"cache_creation_input_tokens": 1000, "cache_creation": written}


def through_langchain(api, model):
    return chain((apis.anthropic if "anthropic" in model else apis.openai)(api.url))


def through_litellm(api, model):
    turns = [{"role": "system", "content": "Route it."}, {"role": "user", "content": "{text}"}]
    return LiteLLMAdapter(model, turns, score=textopt.ExactMatch(), api_base=api.url, api_key=KEY)


def through_dspy(api, model):
    program = dspy.Predict("text -> expected")
    program.lm = dspy.LM(model, model_type="chat", api_base=f"{api.url}/v1", api_key=KEY)
    return DSPyAdapter(program, score=lambda row, output: 1)


TAGGED = "<expected>\nbilling\n</expected>"


@pytest.mark.parametrize("through", [through_langchain, through_litellm, through_dspy])
@pytest.mark.parametrize(
    ("model", "reply", "dollars"),
    [
        ("anthropic/claude-sonnet-4-5", message(TAGGED, usage=cache_write("5m")), SONNET + 0.00375),
        ("anthropic/claude-sonnet-4-5", message(TAGGED, usage=cache_write("1h")), SONNET + 0.006),
        ("openai/gpt-5", completion(TAGGED, model="gpt-5", service_tier="priority"), 0.0027),
        ("openai/gpt-4o-mini", completion(TAGGED, model="gpt-4o-2024-11-20"), 0.0026),
        ("openai/gpt-4o-mini", completion(TAGGED, usage={"cost": 0.3}), 0.3),
    ],
    ids=["5m", "1h", "tier", "another model", "stated"],
)
def test_a_reply_is_priced_by_all_that_it_reports(api, through, model, reply, dollars):
    api.answers(reply)
    usage = evaluate(through(api, model)).usage
    assert (usage.model_calls, usage.cost_usd) == (1, pytest.approx(dollars))


def test_an_azure_deployment_costs_what_the_model_behind_it_does(api):
    api.answers(completion(model="gpt-4o-2024-11-20"))
    assert evaluate(chain(apis.azure(api.url, "gpt-4"))).usage.cost_usd == pytest.approx(0.0026)


def test_a_reply_that_fails_parsing_is_charged_and_is_no_outage(api):
    class Queue(BaseModel):
        name: str

    api.answers(completion('{"name": "billing"}'), completion("{}"))
    llm = apis.openai(api.url).with_structured_output(Queue) | (lambda queue: queue.name)
    done = evaluate(chain(llm), 10, concurrency=1)
    assert (done.usage.cost_usd, len(api.requests)) == (pytest.approx(10 * MINI), 10)


@pytest.fixture
def ask(api):
    api.answers(completion())
    client = OpenAI(base_url=api.url, api_key=KEY)
    return lambda *args: client.chat.completions.create(model="gpt-4o-mini", messages=TURNS)


def test_functions_that_use_an_sdk_need_no_declaration(api, ask, task):
    client = Anthropic(base_url=api.url, api_key=KEY)
    api.respond = lambda request: apis.message_stream() if "claude" in request else completion()

    def reflect(prompt):
        with client.messages.stream(model="claude-sonnet-4-5", max_tokens=9, messages=TURNS) as s:
            return s.get_final_text()

    result = run(task, run=ask, reflect=reflect, max_cost_usd=0.03, test_set=None)
    billed = sum(SONNET if "claude" in request else MINI for request in api.requests)
    assert result.reflection_calls and result.usage.cost_usd == pytest.approx(billed)
    assert billed <= 0.03


def test_a_function_that_has_a_client_but_records_nothing_ends_a_capped_run(ask):
    with pytest.raises(textopt.RunError, match="reports no usage"):
        evaluate(function(lambda texts, row: ask and "billing"), 20, max_cost_usd=1)


@pytest.mark.parametrize("recorded", [("gpt-4o-mini", 900, 9), ("mine", 1000, 10)])
def test_a_call_that_is_also_recorded_is_charged_once(ask, recorded):
    usage = evaluate(function(lambda *args: [ask(), textopt.record_usage(*recorded)])).usage
    assert usage == textopt.Usage(1, 1000, 10, pytest.approx(MINI))


def test_calls_in_the_functions_own_threads_are_charged(ask):
    def vote(*args):
        (thread := threading.Thread(target=ask)).start()
        with ThreadPoolExecutor(2) as pool:
            return [*pool.map(ask, range(2)), thread.join()]

    assert evaluate(function(vote), 2).usage.cost_usd == pytest.approx(6 * MINI)


def test_a_judge_inside_the_users_own_metric_keeps_within_the_cap(server):
    choice = {"name": "select_choice", "arguments": '{"reasons": "Alike.", "choice": "C"}'}
    server.respond = lambda _: {"tool_calls": [{"id": "1", "type": "function", "function": choice}]}
    judge = Factuality(client=OpenAI(base_url=server.base_url, api_key=KEY), model="gpt-4o")
    adapter = function(
        textopt.calls_model()(lambda texts, row: "billing"),
        lambda row, answer: judge(input=row["text"], output=answer, expected="billing").score,
    )
    done = evaluate(adapter, 40, max_cost_usd=0.0036)
    assert (len(server.requests), done.usage.cost_usd) == (10, pytest.approx(0.0035))


def test_embeddings_are_charged(api):
    vectors = {"data": [{"index": 0, "embedding": [1.0]}], "usage": {"prompt_tokens": 5000}}
    api.respond = lambda request: vectors if "embeddings" in request else completion()
    where = {"base_url": api.url, "api_key": KEY, "check_embedding_ctx_length": False}
    embeddings = OpenAIEmbeddings(model="text-embedding-3-large", **where)
    llm = apis.openai(api.url) | (lambda reply: embeddings.embed_query("x") and reply)
    assert evaluate(chain(llm)).usage.cost_usd == pytest.approx(MINI + 0.00065)


@pytest.mark.parametrize("method", ["embed_query", "aembed_query"])
def test_embeddings_that_report_no_usage_are_charged_by_their_length(api, method):
    from langchain_google_genai import GoogleGenerativeAIEmbeddings

    api.answers({"embeddings": [{"values": [1.0]}]})
    where = {"base_url": api.url, "api_key": KEY, "vertexai": False}
    embed = getattr(GoogleGenerativeAIEmbeddings(model="gemini-embedding-001", **where), method)
    usage = evaluate(function(lambda *args: embed("word" * 1000))).usage
    assert usage.input_tokens == len(api.requests[0]) // 4 and usage.cost_usd


def test_an_sdk_is_found_in_imports_containers_and_other_objects_but_not_in_the_metric(api):
    client = OpenAI(base_url=api.url, api_key=KEY)
    holders = [client, {"fast": [client]}, SimpleNamespace(llm=client), cache(lambda: client)]

    def imports(texts, row):
        from openai.types import Model

        return Model

    for system in (imports, *(lambda texts, row, held=held: held for held in holders)):
        assert "openai" in packages_used_by(function(system))
    only_graded = textopt.FunctionAdapter(lambda texts, row: "", lambda row, output: bool(client))
    assert "openai" not in packages_used_by(only_graded)
