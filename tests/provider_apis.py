"""Each provider's own package on loopback, with replies in the shapes that its API documents."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate

import textopt_core as textopt
from textopt_langchain import LangChainAdapter

KEY = "dummy-key"


class Answer(NamedTuple):
    body: dict | str
    status: int = 200
    headers: tuple = ()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.server.requests.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        answer = self.server.respond(self.path + self.server.requests[-1])
        if answer is None:  # the connection drops
            self.close_connection = True
            return
        body, status, headers = answer if isinstance(answer, Answer) else Answer(answer)
        is_stream = isinstance(body, str)
        payload = (body if is_stream else json.dumps(body)).encode()
        kind = "text/event-stream" if is_stream else "application/json"
        self.send_response(status)
        for name, value in (("Content-Type", kind), ("Content-Length", len(payload)), *headers):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *args):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def answers(self, *answers):
        """Give these in turn, and then the last one again and again."""
        self.requests.clear()
        self.respond = lambda request: answers[min(len(self.requests), len(answers)) - 1]


@contextmanager
def serving():
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def events(*objects):
    return "".join(f"event: {each.get('type')}\ndata: {json.dumps(each)}\n\n" for each in objects)


def completion(text="billing", ending="stop", usage=(), **fields):
    message = {"role": "assistant", "content": text}
    counts = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 1,
        "system_fingerprint": None,
        "model": "gpt-4o-mini",
        "choices": [{"index": 0, "finish_reason": ending, "message": message}],
        "usage": counts | dict(usage),
        **fields,
    }


def message(text="billing", ending="end_turn", usage=()):
    return {
        "id": "1",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "content": [{"type": "text", "text": text}],
        "stop_reason": ending,
        "usage": {"input_tokens": 1000, "output_tokens": 10} | dict(usage),
    }


def message_stream(*last):
    start = message(usage={"output_tokens": 1}) | {"content": [], "stop_reason": None}
    block = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "billing"}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
    return events(
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        *(last or [end | {"usage": {"output_tokens": 10}}, {"type": "message_stop"}]),
    )


def generated(text="billing", ending="STOP"):
    content = {"role": "model", "parts": [{"text": text}]}
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 10, "totalTokenCount": 1010}
    candidates = [{"content": content, "finishReason": ending, "index": 0}]
    return {"candidates": candidates, "usageMetadata": usage, "modelVersion": "gemini-2.5-flash"}


def conversed(text="billing", ending="end_turn"):
    return {
        "output": {"message": {"role": "assistant", "content": [{"text": text}]}},
        "stopReason": ending,
        "usage": {"inputTokens": 1000, "outputTokens": 10, "totalTokens": 1010},
        "metrics": {"latencyMs": 1},
    }


def chatted(text="billing", ending="stop"):
    return {
        "model": "llama3.2",
        "message": {"role": "assistant", "content": text},
        "done": True,
        "done_reason": ending,
        "prompt_eval_count": 1000,
        "eval_count": 10,
    }


def openai(url, model="gpt-4o-mini", **settings):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=model, api_key=KEY, base_url=f"{url}/v1", **settings)


def azure(url, deployment="gpt-4o-mini"):
    from langchain_openai import AzureChatOpenAI

    where = {"azure_endpoint": url, "azure_deployment": deployment, "api_version": "2024-10-21"}
    return AzureChatOpenAI(api_key=KEY, **where)


def anthropic(url, **settings):
    from langchain_anthropic import ChatAnthropic

    return ChatAnthropic(model="claude-sonnet-4-5", api_key=KEY, base_url=url, **settings)


def gemini(url):
    from langchain_google_genai import ChatGoogleGenerativeAI

    where = {"base_url": url, "vertexai": False}
    return ChatGoogleGenerativeAI(model="gemini-2.5-flash", api_key=KEY, **where)


def bedrock(url):
    from langchain_aws import ChatBedrockConverse

    model = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": KEY}
    return ChatBedrockConverse(model=model, region_name="us-east-1", endpoint_url=url, **keys)


def ollama(url):
    from langchain_ollama import ChatOllama

    return ChatOllama(model="llama3.2", base_url=url)


def openrouter(url):
    from langchain_openrouter import ChatOpenRouter

    return ChatOpenRouter(model="openai/gpt-4o-mini", api_key=KEY, base_url=f"{url}/api/v1")


REPLIES = {
    **dict.fromkeys((openai, azure, openrouter), completion),
    anthropic: message,
    gemini: generated,
    bedrock: conversed,
    ollama: chatted,
}


def chain(llm):
    prompt = ChatPromptTemplate([("system", "Route it."), ("human", "{text}")])
    return LangChainAdapter(prompt | llm | StrOutputParser(), score=textopt.ExactMatch())


def function(run, score=None):
    return textopt.FunctionAdapter(run, score or textopt.ExactMatch())


def evaluate(adapter, rows=1, **options):
    texts = getattr(adapter, "seed_candidate", {"system": "Route it."})
    data = [{"text": f"ticket #{n}.", "expected": "billing"} for n in range(rows)]
    return textopt.evaluate(texts, adapter=adapter, rows=data, **{"run_dir": None} | options)


def statuses(evaluation):
    return [outcome.status for outcome in evaluation["candidate"].outcomes]
