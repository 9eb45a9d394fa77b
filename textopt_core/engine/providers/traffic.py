"""Observes the requests that a rollout, a metric or a reflection sends to a model.

It wraps the HTTP clients under the providers' SDKs, as tracing libraries do, so it sees a call
whichever framework makes it. Outside a run, the wrappers do nothing.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from textopt_core.engine.providers.connections import close_the_copy_too, request_on_a_copy
from textopt_core.engine.providers.failures import Fault, diagnose
from textopt_core.engine.providers.responses import (
    MODEL_PATH,
    ModelReply,
    requested_model,
    status_of,
)
from textopt_core.errors import TextoptError
from textopt_core.protocols.usage import METER, ModelCall

# The failed request of the system or the metric in progress, unless a model has answered since.
_OUTAGE: ContextVar[list[tuple[int, Exception]] | None] = ContextVar("textopt_outage", default=None)
_BEDROCK_HEADERS = {
    "inputTokens": "x-amzn-bedrock-input-token-count",
    "outputTokens": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokens": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokens": "x-amzn-bedrock-cache-write-input-token-count",
}


class ModelRequestError(TextoptError):
    """A request to a model failed, and the code that sent it went on without an answer."""

    def __init__(self, response: Any) -> None:
        super().__init__(f"HTTP {response.status_code} {response.text}")
        self.response = response


@contextmanager
def outages_raised() -> Iterator[None]:
    """If the block caught a provider's outage and got no answer later, raise it at the end."""
    outer = _OUTAGE.set([])
    try:
        yield
        raise_outage()
    except Exception as error:
        # An error of the user's own that replaces the provider's must not fail the row.
        if diagnose(error).fault is Fault.SYSTEM:
            raise_outage()
        raise
    finally:
        _OUTAGE.reset(outer)


def raise_outage() -> None:
    for calls_before, error in _OUTAGE.get() or ():
        if len(METER.get() or ()) == calls_before:
            raise error


@cache
def observe_http_clients() -> None:
    """Wrap each client now, or when it is imported."""
    import wrapt

    def wrap(name: str, wrapper: Callable[..., Any], module: Any) -> None:
        with suppress(AttributeError):  # a release without it must still import
            wrapt.wrap_function_wrapper(module, name, wrapper)

    for module, name, wrapper in (
        ("httpx", "Client.send", _httpx_send),
        ("httpx", "AsyncClient.send", _httpx_send_async),
        ("httpx2", "Client.send", _httpx_send),
        ("httpx2", "AsyncClient.send", _httpx_send_async),
        ("httpcore", "AsyncConnectionPool.handle_async_request", request_on_a_copy),
        ("httpcore", "AsyncConnectionPool.aclose", close_the_copy_too),
        ("httpcore2", "AsyncConnectionPool.handle_async_request", request_on_a_copy),
        ("httpcore2", "AsyncConnectionPool.aclose", close_the_copy_too),
        ("requests", "Session.send", _requests_send),
        ("aiohttp", "ClientResponse.read", _aiohttp_read),
        ("botocore.httpsession", "URLLib3Session.send", _botocore_send),
        ("botocore.endpoint", "Endpoint._needs_retry", _botocore_needs_retry),
        ("openai._models", "FinalRequestOptions.get_max_retries", _sdk_max_retries),
        ("anthropic._models", "FinalRequestOptions.get_max_retries", _sdk_max_retries),
        ("autoevals.oai", "prepare_openai", _autoevals_client),
        ("concurrent.futures.thread", "ThreadPoolExecutor.submit", submit_with_meter),
        ("textopt_core.utils.calling", "DaemonThreads.submit", submit_with_meter),
        ("threading", "Thread.start", start_with_meter),
    ):
        wrapt.register_post_import_hook(partial(wrap, name, wrapper), module)


def _httpx_send(send: Any, client: Any, args: Any, kwargs: Any) -> Any:
    if not (model := _model_of(request := _first(args, kwargs))):
        return send(*args, **kwargs)
    with _failure_noted():
        response = send(*args, **kwargs | {"stream": False})
    return _checked(model, request, response)


async def _httpx_send_async(send: Any, client: Any, args: Any, kwargs: Any) -> Any:
    if not (model := _model_of(request := _first(args, kwargs))):
        return await send(*args, **kwargs)
    with _failure_noted():
        response = await send(*args, **kwargs | {"stream": False})
    return _checked(model, request, response)


def _checked(model: str, request: Any, response: Any) -> Any:
    """Charge a reply. An error inside a 200 gets the status on which the SDK raises its own error.

    A stream has been read whole by now, since its usage and its errors come last.
    """
    if response.is_success and (error := _charge(model, request, response.content).error()):
        response = type(response)(status_of(error) or 502, json={"error": error}, request=request)
    if response.is_error:
        response.headers["x-should-retry"] = "false"  # SDKs made by Stainless obey this
        _note_failure(ModelRequestError(response))
    return response


def _requests_send(send: Any, session: Any, args: Any, kwargs: Any) -> Any:
    response = send(*args, **kwargs)
    if response.ok and (model := _model_of(request := _first(args, kwargs))):
        _charge(model, request, response.content)
    return response


async def _aiohttp_read(read: Any, response: Any, args: Any, kwargs: Any) -> Any:
    """This sees only the URL of the request, which is where Gemini's SDK names the model."""
    body = await read(*args, **kwargs)
    is_new = response.ok and not hasattr(response, "textopt_seen")
    if is_new and (model := _model_of(response.request_info)):
        response.textopt_seen = True
        _charge(model, response.request_info, body)
    return body


def _botocore_send(send: Any, session: Any, args: Any, kwargs: Any) -> Any:
    response = send(*args, **kwargs)
    if response.status_code == 200 and (model := _model_of(request := _first(args, kwargs))):
        if request.stream_output:  # the body is the caller's to read
            given = response.headers
            usage = {k: int(given[name]) for k, name in _BEDROCK_HEADERS.items() if name in given}
            _charge(model, request, json.dumps({"usage": usage}).encode())
        else:
            _charge(model, request, response.content)
    return response


def _botocore_needs_retry(decide: Any, endpoint: Any, args: Any, kwargs: Any) -> Any:
    """botocore has no public way to turn off the retries of a client that exists."""
    urls = (each["url"] for each in args if isinstance(each, dict) and "url" in each)
    if METER.get() is not None and any(map(MODEL_PATH.search, urls)):
        return False
    return decide(*args, **kwargs)


def _sdk_max_retries(decide: Any, options: Any, args: Any, kwargs: Any) -> Any:
    """A dropped connection has no response that could carry `x-should-retry`."""
    if METER.get() is not None and MODEL_PATH.search(_url(options)):
        return 0
    return decide(*args, **kwargs)


def _autoevals_client(prepare: Any, module: Any, args: Any, kwargs: Any) -> Any:
    """autoevals tries a hundred times on the errors that its client names, so it names none."""
    client = prepare(*args, **kwargs)
    if METER.get() is not None:
        client = copy.copy(client)
        client.RateLimitError = ()
    return client


def _first(args: Any, kwargs: Any) -> Any:
    return args[0] if args else kwargs["request"]


def _url(request: Any) -> str:
    return str(request.url).partition("?")[0]


def _model_of(request: Any) -> str | None:
    if METER.get() is None or request.method != "POST":
        return None
    try:
        body = getattr(request, "body", None) or getattr(request, "content", None)
    except RuntimeError:  # httpx is streaming an upload
        body = None
    return requested_model(_url(request), body)


def _charge(model: str, request: Any, body: bytes) -> ModelReply:
    reply, sent = ModelReply(body, _url(request)), int(request.headers.get("Content-Length", 0))
    if (call := reply.call(model, sent)) and (meter := METER.get()) is not None:
        meter.append(call)
    return reply


@contextmanager
def _failure_noted() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _note_failure(error)
        raise


def _note_failure(error: Exception) -> None:
    if (outage := _OUTAGE.get()) is not None and diagnose(error).fault is not Fault.SYSTEM:
        outage[:] = [(len(METER.get() or ()), error)]


def submit_with_meter(submit: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    """Wraps a thread pool's `submit`. The job gets the meter, and a new worker does not."""
    if (meter := METER.get()) is None or not args:
        return submit(*args, **kwargs)
    return _with_meter(None, submit, partial(_with_meter, meter, args[0]), *args[1:], **kwargs)


def start_with_meter(start: Any, thread: Any, args: Any, kwargs: Any) -> Any:
    """Wraps `Thread.start`."""
    if (meter := METER.get()) is not None:
        thread.run = partial(_with_meter, meter, thread.run)
    return start(*args, **kwargs)


def _with_meter(
    meter: list[ModelCall] | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    outer = METER.set(meter)
    try:
        return function(*args, **kwargs)
    finally:
        METER.reset(outer)
