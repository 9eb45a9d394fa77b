"""Reads a provider's HTTP reply: its usage, how it ended, and any error sent with status 200.

It knows the APIs of OpenAI, Anthropic, Gemini, Bedrock and Ollama, and those that copy them.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from textopt_core.protocols.text_model import is_unfinished
from textopt_core.protocols.usage import ModelCall

MODEL_PATH = re.compile(
    r"/(completions|responses|embeddings|v1/messages|api/(chat|generate|embed))$"
    r"|/models/(?P<google>[^/]+):(?i:(stream|batch)?(generateContent|embedContents?|rawPredict))$"
    r"|/model/(?P<aws>.+)/(converse|invoke)(-stream|-with-response-stream)?$"
)
_BYTES_PER_TOKEN = 4
_AZURE_DEPLOYMENT = re.compile(r"/openai/deployments/([^/]+)/")
# The statuses that the providers document for the errors that they name.
_STATUSES = {
    429: "rate_limit|throttling|insufficient_quota|RESOURCE_EXHAUSTED",
    503: "overloaded|api_error|server_?error|internalServer|serviceUnavailable|modelStreamError"
    "|timeout",
    401: "authentication",
    400: "invalid|validation|context_length|content_filter|policy",
}
# For each API: a count that only its usage has, and the price list's provider and flavor for it.
_USAGE_FORMS = (
    ("completion_tokens", "openai", "chat"),
    ("prompt_tokens", "openai", "embeddings"),
    ("input_tokens_details", "openai", "responses"),
    ("input_tokens", "anthropic", "default"),
    ("inputTokens", "aws", "default"),
    ("promptTokenCount", "google", "default"),
)


def requested_model(url: str, request: Any) -> str | None:
    """The model that a request asks for, given its body. None if it is no call of a model."""
    if not (path := MODEL_PATH.search(url)):
        return None
    if name := path["google"] or path["aws"]:
        return unquote(name)
    with suppress(ValueError, TypeError, AttributeError):
        if name := json.loads(request).get("model"):
            return str(name)
    return deployment[1] if (deployment := _AZURE_DEPLOYMENT.search(url)) else None


def status_of(error: Mapping[str, Any]) -> int | None:
    """The HTTP status that an error object stands for."""
    code = str(error.get("code"))
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    names = " ".join(str(error.get(name)) for name in ("code", "Code", "type", "status"))
    return next((s for s, words in _STATUSES.items() if re.search(words, names, re.I)), None)


class ModelReply:
    """The body of a 200: one JSON object, or a stream of them, which is merged into one."""

    def __init__(self, body: bytes, url: str = "") -> None:
        self._url, self._needs_choices = url, url.endswith("/chat/completions")
        self._fields: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._has_choices = False
        for event in _events(body):
            choices = event.get("choices") or event.get("candidates")
            self._needs_choices |= "choices" in event
            self._has_choices |= bool(choices)
            first = choices[0] if choices and isinstance(choices, list) else None
            for part in (event, first, *map(event.get, ("message", "response", "delta"))):
                if isinstance(part, dict):
                    self._fields |= _non_null(part)
                    self._usage |= _non_null(part.get("usage") or part.get("usageMetadata"))

    def error(self) -> dict[str, Any] | None:
        """The failure that the reply reports, though its status is that of a success."""
        fields = self._fields
        if error := fields.get("error"):
            return error if isinstance(error, dict) else {"message": str(error)}
        if fields.get("type") == "error":
            return {name: fields.get(name) for name in ("code", "message")}
        if fields.get("finish_reason") == "error" or fields.get("status") == "failed":
            return {"message": "The model failed before it finished its reply."}
        if self._needs_choices and not self._has_choices:
            return {"message": "The model answered with no choices."}
        return None

    def call(self, model: str, bytes_sent: int = 0) -> ModelCall | None:
        """What to charge. None if the reply neither answers nor reports usage."""
        fields, units = self._fields, self._units()
        if not units and (self.error() or not fields):
            return None
        if not units and "embed" in self._url.lower():  # Gemini reports no usage for these
            units = {"input_tokens": bytes_sent // _BYTES_PER_TOKEN}
        cost = self._usage.get("cost")
        tier = {name: (fields | self._usage).get(name) for name in ("service_tier", "speed")}
        answered_by = fields.get("model") or fields.get("modelVersion")
        return ModelCall(
            model,
            _provider_of(self._url),
            units.pop("input_tokens", 0),
            units.pop("output_tokens", 0),
            units.pop("cache_read_tokens", 0),
            cost if isinstance(cost, int | float) and cost >= 0 else None,
            observed=True,
            answered_by=answered_by and str(answered_by),
            units=tuple(units.items()),
            tier=tuple((name, value) for name, value in tier.items() if isinstance(value, str)),
            unfinished=is_unfinished(fields),
        )

    def _units(self) -> dict[str, int]:
        if (read := self._fields.get("prompt_eval_count")) is not None:  # Ollama
            return {"input_tokens": read, "output_tokens": self._fields.get("eval_count", 0)}
        from genai_prices import extract_usage

        for count, provider, flavor in _USAGE_FORMS:
            if count in self._usage:
                data = {"usage": self._usage, "usageMetadata": self._usage}
                with suppress(ValueError):
                    usage = extract_usage(data, provider_id=provider, api_flavor=flavor).usage
                    return {name: int(value) for name, value in vars(usage).items() if value}
        return {}


def _provider_of(url: str) -> str | None:
    """The price list's name for whoever serves a URL, if it is known."""
    from genai_prices.data_snapshot import get_snapshot

    known = (each.id for each in get_snapshot().providers if re.match(each.api_pattern, url))
    is_bedrock = (path := MODEL_PATH.search(url)) and path["aws"]
    return next(known, "aws" if is_bedrock else None)


def _events(body: bytes) -> Iterator[dict[str, Any]]:
    """The objects in JSON, in server-sent events, or in JSON lines."""
    try:
        found = json.loads(body)
    except ValueError:
        found = []
        for line in body.splitlines():
            with suppress(ValueError):
                found.append(json.loads(line.removeprefix(b"data:")))
    return (each for each in (found if isinstance(found, list) else [found]) if type(each) is dict)


def _non_null(fields: Any) -> dict[str, Any]:
    return {k: v for k, v in fields.items() if v is not None} if isinstance(fields, dict) else {}
