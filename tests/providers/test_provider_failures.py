"""Outages, refusals and connections, through each provider's own package."""

import asyncio
import time

import pytest
from anthropic import Anthropic
from openai import AsyncOpenAI, OpenAI

import provider_apis as apis
import textopt_core as textopt
from helpers import run
from provider_apis import KEY, REPLIES, Answer, chain, completion, evaluate, function, statuses

each_provider = pytest.mark.parametrize("make", REPLIES)
ASKED = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}


def refusal(status, message="No.", headers=(), **fields):
    error = {"code": status, "message": message, **fields}
    return Answer({"error": error, "message": message}, status, headers)


@each_provider
@pytest.mark.parametrize("status", [429, 503])
def test_only_the_engine_retries(api, make, status):
    api.answers(refusal(status), refusal(status), REPLIES[make]())
    done = evaluate(chain(make(api.url)))
    assert (done["candidate"].score, done.extra_attempts, len(api.requests)) == (1, 2, 3)
    assert (done.usage.model_calls, done.usage.input_tokens) == (1, 1000)


@pytest.mark.parametrize("sdk", ["openai", "async openai", "anthropic"])
def test_only_the_engine_retries_a_dropped_connection_of_the_users_own_client(api, sdk):
    api.answers(None, None, apis.message() if sdk == "anthropic" else completion())
    options = {"base_url": api.url, "api_key": KEY}

    async def ask(*args):
        if sdk == "anthropic":
            return Anthropic(**options).messages.create(**ASKED, max_tokens=9).content[0].text
        if sdk == "openai":
            return OpenAI(**options).chat.completions.create(**ASKED).choices[0].message.content
        async with AsyncOpenAI(**options) as client:
            return (await client.chat.completions.create(**ASKED)).choices[0].message.content

    done = evaluate(function(ask))
    assert (done["candidate"].score, done.extra_attempts, len(api.requests)) == (1, 2, 3)


def test_only_the_engine_retries_for_autoevals_in_the_users_own_function(api):
    from autoevals import LLMClassifier

    verdict = completion()
    call = {"name": "select_choice", "arguments": '{"choice": "Y", "reasons": "It is."}'}
    verdict["choices"][0]["message"]["tool_calls"] = [
        {"id": "1", "type": "function", "function": call}
    ]
    api.answers(refusal(429), refusal(429), verdict)
    client = OpenAI(base_url=api.url, api_key=KEY)
    judge = LLMClassifier("right", "{{output}}?", {"Y": 1}, model="gpt-4o-mini", client=client)
    done = evaluate(function(lambda *args: "billing", lambda row, output: judge(output).score))
    assert (done["candidate"].score, done.extra_attempts, len(api.requests)) == (1, 2, 3)
    api.answers(refusal(429, headers=[("x-should-retry", "false")]), verdict)
    assert judge("billing").score == 1  # outside a run, it retries as it did


@each_provider
def test_an_async_client_works_before_in_and_after_a_run(api, make):
    api.answers(REPLIES[make]())
    llm = make(api.url)
    evaluate(chain(llm), 3)
    assert asyncio.run(llm.ainvoke("Hi")).text == "billing"
    done = evaluate(chain(llm), 3)
    assert (statuses(done), done.extra_attempts) == (["scored"] * 3, 0)


def test_the_users_own_async_client_does_too(api):
    api.answers(completion())
    client = AsyncOpenAI(base_url=api.url, api_key=KEY, max_retries=0)

    async def ask(*args):
        return (await client.chat.completions.create(**ASKED)).choices[0].message.content

    evaluate(function(ask), 3)
    assert asyncio.run(ask()) == "billing"
    assert evaluate(function(ask), 3).extra_attempts == 0


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


@pytest.mark.parametrize(
    ("make", "outage", "answer"),
    [
        (apis.openai, completion("bil", "error"), completion()),
        (apis.openai, {}, completion()),
        (apis.openrouter, {"error": {"code": 502, "message": "Down"}}, completion()),
        (apis.ollama, {"error": "the runner stopped"}, apis.chatted()),
        (
            lambda url: apis.anthropic(url, streaming=True),
            apis.message_stream(OVERLOADED),
            apis.message_stream(),
        ),
    ],
)
def test_an_outage_inside_a_200_is_tried_again(api, make, outage, answer):
    api.answers(outage, answer)
    done = evaluate(chain(make(api.url)))
    assert (done["candidate"].score, done.extra_attempts) == (1, 1)


def test_a_rows_own_error_inside_a_200_fails_it(api):
    api.answers(completion(), {"error": {"code": 400, "message": "Too long"}}, completion())
    done = evaluate(chain(apis.openai(api.url)), 3, concurrency=1)
    assert (statuses(done), len(api.requests)) == (["scored", "failed", "scored"], 3)


@pytest.mark.parametrize("reaction", ["Sorry.", RuntimeError("The model failed.")], ids=repr)
def test_an_outage_that_the_users_function_catches_is_never_scored(api, reaction):
    api.answers(refusal(503), completion())
    client = OpenAI(base_url=api.url, api_key=KEY)

    def ask(*args):
        try:
            return client.chat.completions.create(**ASKED).choices[0].message.content
        except Exception:
            if isinstance(reaction, Exception):
                raise reaction from None
            return reaction

    done = evaluate(function(ask))
    assert (done["candidate"].score, done.extra_attempts, len(api.requests)) == (1, 1, 2)


RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.3s"}


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (apis.openai, refusal(429, headers=[("retry-after-ms", "300")])),
        (apis.openai, refusal(429, "Rate limit reached. Please try again in 300ms.")),
        (apis.anthropic, refusal(429, headers=[("retry-after", "0.3")])),
        (apis.openrouter, refusal(429, headers=[("Retry-After", "0.3")])),
        (apis.bedrock, refusal(429, headers=[("x-amz-retry-after", "300")])),
        (apis.gemini, refusal(429, details=[RETRY_INFO])),
    ],
)
def test_a_requested_wait_is_honoured(api, make, limit):
    times = []
    api.respond = lambda _: (
        times.append(time.monotonic()) or (REPLIES[make]() if times[1:] else limit)
    )
    evaluate(chain(make(api.url)))
    assert times[1] - times[0] >= 0.3


@pytest.mark.parametrize("make", [apis.openai, apis.openrouter, apis.bedrock])
@pytest.mark.parametrize("row", [0, 7])
def test_a_403_for_one_row_fails_that_row(api, make, row):
    api.respond = lambda request: refusal(403) if f"#{row}." in request else REPLIES[make]()
    found = statuses(evaluate(chain(make(api.url)), 8, concurrency=1))
    assert found == ["failed" if n == row else "scored" for n in range(8)]


@each_provider
def test_a_400_that_meets_every_call_ends_the_run_and_fails_no_row(api, make, tmp_path):
    api.answers(*[REPLIES[make]()] * 4, refusal(400, "This workspace is on hold."))
    adapter, options = chain(make(api.url)), {"run_dir": tmp_path, "concurrency": 1}
    with pytest.raises(textopt.RunError, match="was refused"):
        evaluate(adapter, 12, **options)
    api.answers(REPLIES[make]())
    assert statuses(evaluate(adapter, 12, **options)) == ["scored"] * 12
    assert len(api.requests) == 8


PROPOSAL = "```\nRoute the ticket.\nSend refund tickets to billing.\n```"


def tried(task, reflect):
    optimizer = textopt.GepaOptimizer(max_iterations=2)
    result = run(task, reflect=reflect, optimizer=optimizer, frozen=["demos"])
    return any("refund" in texts["system"] for texts, _ in task.rollouts) or result.best_id > 0


@pytest.mark.parametrize(
    ("make", "ending"),
    [
        (apis.openai, "content_filter"),
        (apis.anthropic, "refusal"),
        (apis.anthropic, "model_context_window_exceeded"),
        (apis.gemini, "RECITATION"),
        (apis.bedrock, "guardrail_intervened"),
        (apis.ollama, "length"),
    ],
)
def test_a_refused_or_filtered_reflection_is_no_proposal(api, task, make, ending):
    api.answers(REPLIES[make](PROPOSAL, ending))
    assert not tried(task, make(api.url))
    api.answers(REPLIES[make](PROPOSAL))
    assert tried(task, make(api.url))


@pytest.mark.parametrize(
    "answer", [completion(PROPOSAL, "length"), refusal(400, "Filtered", code="content_filter")]
)
def test_nor_is_one_through_the_users_own_client(api, task, answer):
    api.answers(answer)
    create = OpenAI(base_url=api.url, api_key=KEY).chat.completions.create
    assert not tried(task, lambda prompt: create(**ASKED).choices[0].message.content)


def test_outside_a_run_a_client_retries_as_it_did(api):
    api.answers(completion())
    create = OpenAI(base_url=api.url, api_key=KEY).chat.completions.create
    evaluate(function(lambda *args: create(**ASKED)))
    api.answers(refusal(503, headers=[("retry-after-ms", "1")]), completion())
    assert create(**ASKED).choices[0].message.content == "billing"
