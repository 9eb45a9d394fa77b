"""OpenAI's Responses API, which DSPy uses for OpenAI's models unless it is told otherwise."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dspy
import pytest

import textopt_core as textopt
from helpers import codes
from textopt_core.testing import Refusal
from textopt_core.testing.server import ChatRequest
from textopt_dspy import optimize_module

USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 40},
    "output_tokens": 10,
    "total_tokens": 110,
}
ONE_CALL = 60 * 0.15e-6 + 40 * 0.075e-6 + 10 * 0.6e-6


def as_response(answer):
    if isinstance(answer, Refusal):
        error = {"code": answer.code, "message": answer.message}
        return answer.status, {"status": "failed", "error": error, "output": []}
    content = [{"type": "output_text", "text": answer}]
    output = [{"type": "message", "role": "assistant", "content": content}]
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    ending = cut if getattr(answer, "truncated", False) else {"status": "completed"}
    return 200, {"id": "resp_1", "output": output, "usage": USAGE, **ending}


@pytest.fixture
def options(triage, server):
    """Serves `/responses` with the chat server's `respond`, and logs to its `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/responses"
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            system = [{"role": "system", "content": body.get("instructions")}]
            messages = system * ("instructions" in body) + body["input"]
            server.requests.append(asked := ChatRequest({"messages": messages}))
            status, response = as_response(server.respond(asked))
            payload = json.dumps(response).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(payload)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(payload)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        connection = {"api_base": f"http://127.0.0.1:{http.server_port}/v1", "api_key": "none"}
        lm = dspy.LM("openai/gpt-4o-mini", model_type="responses", **connection)
        with dspy.context(lm=lm):
            yield triage.options | {"reflect": lm, "demo_components": [], "concurrency": 4}
        http.shutdown()


def test_instructions_improve_and_every_call_is_priced(triage, server, options):
    result = optimize_module(triage.program, **options, max_cost_usd=1)
    assert result.best_score > result.seed_score
    assert result.usage.model_calls == len(server.requests)
    assert result.usage.cost_usd == pytest.approx(len(server.requests) * ONE_CALL)


def test_an_outage_is_never_a_score_even_inside_a_200(triage, server, options):
    failures = [Refusal(429), Refusal(503), Refusal(200, code="server_error")]
    failures.append(Refusal(200, code="rate_limit_exceeded"))
    answer, count = server.respond, itertools.count()
    server.respond = lambda request: failures[n] if (n := next(count)) < 4 else answer(request)
    result = optimize_module(triage.program, **options)
    assert (result.seed_score, result.extra_attempts, result.candidates[0].failed) == (1 / 8, 4, 0)


def test_a_cut_off_reflection_is_rejected(triage, server, options):
    answer, cut = server.respond, textopt.Reply("```\nRoute it well.\n```", truncated=True)
    server.respond = lambda request: cut if len(request.turns) == 1 else answer(request)
    result = optimize_module(triage.program, **options)
    assert "reflections_cut_off" in codes(result)
    assert result.best_candidate == result.seed_candidate
