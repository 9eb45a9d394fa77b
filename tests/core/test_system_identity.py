"""A run folder notices other code and another endpoint, and nothing else."""

import runpy
from pathlib import Path

import pytest

import textopt_core as textopt
from helpers import run

APP = '''
import functools, itertools, time
import textopt_core as textopt

ANSWER = "a"
TEMPERATURE = 0.5
ALIASES = {"x": "a"}
API_KEY = "first"
STARTED = time.time()
calls, seen = 0, []

def tidy(text):
    return ALIASES.get(text, text).strip()

class Model:
    def __init__(self, size):
        self.size, self.uses = size, 0
    def __call__(self, text):
        self.uses += 1
        return self.first(text)
    @staticmethod
    def first(text):
        return text[0]

def make(model, top_k):
    def system(texts, row, suffix=""):
        """Answers."""
        global calls
        calls += 1
        seen.append((row, TEMPERATURE, STARTED, API_KEY, top_k))
        return model(tidy(ANSWER)) + suffix
    return system

def score(row, output):
    return output in {"a", "b", "c"}

metrics = [score, textopt.ExactMatch()]
adapter = textopt.FunctionAdapter(functools.partial(make(Model(7), 3), suffix=""), metrics)
'''
ROWS = [{"n": n, "expected": "a"} for n in range(4)]


def load(source=APP):
    Path("app.py").write_text(source)
    return runpy.run_path("app.py")


def evaluate(adapter, **options):
    return textopt.evaluate({"text": "Hi"}, adapter=adapter, rows=ROWS, run_dir="run", **options)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("+ suffix", "+ suffix * 2", "the code of system"),
        (".strip()", ".lower()", "the code of tidy"),
        ("text[0]", "text[-1]", "the code of first"),
        ('"b", "c"', '"b"', "the code of score"),
        ('ANSWER = "a"', 'ANSWER = "b"', "the value of ANSWER"),
        ("= 0.5", "= 0.75", "the value of TEMPERATURE"),
        ('"x": "a"', '"a": "x!"', "the value of ALIASES"),
        ("Model(7)", "Model(70)", "the value of size"),
        ("), 3)", "), 30)", "the value of top_k"),
        ('suffix=""), metrics', 'suffix="!"), metrics', "the value of suffix"),
    ],
)
def test_changed_code_is_refused_unless_it_is_said_to_be_the_same_system(old, new, named):
    before = evaluate(load()["adapter"])
    changed = load(APP.replace(old, new))
    with pytest.raises(textopt.SetupError, match=f"What changed: {named}\\. .*same_system=True"):
        evaluate(changed["adapter"])
    assert evaluate(changed["adapter"], same_system=True).test_score == before.test_score
    assert evaluate(changed["adapter"]).metric_calls == 4 and not changed["seen"]


def test_state_comments_and_credentials_are_no_change():
    adapter = load()["adapter"]
    assert evaluate(adapter).metric_calls == evaluate(adapter).metric_calls == 4
    edited = load(
        "# A comment.\n" + APP.replace("Answers.", "Says.").replace('"first"', '"second"')
    )
    assert evaluate(edited["adapter"]).test_score == 1 and not edited["seen"]


def test_a_search_notices_another_system_too(task):
    run(task, run_dir="run", max_metric_calls=40)
    with pytest.raises(textopt.SetupError, match="another system"):
        run(task, run_dir="run", run=lambda texts, row: "billing")


def test_the_endpoint_of_an_sdks_client_or_of_the_environment_is_noticed(monkeypatch):
    from openai import OpenAI

    def adapter(port):
        client = OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")
        return textopt.FunctionAdapter(lambda texts, row: client and "a", textopt.ExactMatch())

    assert evaluate(adapter(9)).metric_calls == evaluate(adapter(9)).metric_calls
    with pytest.raises(textopt.SetupError, match="endpoint"):
        evaluate(adapter(10))
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:10")
    with pytest.raises(textopt.SetupError, match="OPENAI_BASE_URL"):
        evaluate(adapter(9))
