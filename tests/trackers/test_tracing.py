"""A run stays out of the application's own LangSmith project, unless it is asked to trace."""

import contextvars

import langsmith
import pytest
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tracers.context import tracing_v2_enabled
from langsmith import run_trees, utils

import textopt_core as textopt
from textopt_core.testing import KeywordTask
from textopt_langchain import LangChainAdapter
from tracker_servers.base import Server


class TraceServer(Server):
    """Notes the project of each run that is started."""

    def __init__(self):
        super().__init__()
        self.projects = []

    def serve(self, request):
        if (request.method, request.path) == ("POST", "/runs"):
            self.projects.append(request.json["session_name"])
        return {}


@pytest.fixture
def traced(monkeypatch):
    """Turns tracing on as an application does. Gives the project of each run sent so far."""
    monkeypatch.setenv("LANGSMITH_TRACING", "true")
    monkeypatch.setenv("LANGSMITH_PROJECT", "production")
    caches = utils.get_env_var, utils.get_tracer_project
    for each in caches:
        each.cache_clear()
    with TraceServer() as server:
        client = langsmith.Client(server.url, api_key="key", auto_batch_tracing=False)
        monkeypatch.setattr(run_trees, "_CLIENT", client)
        yield server.projects
    for each in caches:
        each.cache_clear()


def evaluate_everything(llm):
    def correct(outputs, reference_outputs):
        return True

    chain = ChatPromptTemplate([("system", "Route."), ("human", "{text}")]) | llm
    step = langsmith.traceable(lambda *args: "billing")
    for adapter in (
        LangChainAdapter(chain, score=correct),
        textopt.FunctionAdapter(lambda texts, row: chain.invoke(row), correct),
        textopt.PipelineAdapter([textopt.Module("system", step)], correct),
    ):
        rows = [{"text": "my parcel", "expected": "shipping"}]
        result = textopt.evaluate({"system": "Route."}, adapter=adapter, rows=rows, run_dir=None)
        assert result.test_score == 1
    for reflect in (llm, lambda prompt: llm.invoke(prompt).text):
        options = KeywordTask().options(reflect=reflect, max_metric_calls=40, frozen=["demos"])
        assert textopt.optimize(**options).reflection_calls == 1


def test_a_run_adds_no_traces_and_the_application_still_does(traced, llm):
    evaluate_everything(llm)
    assert traced == []
    langsmith.traceable(lambda: evaluate_everything(llm))()
    assert traced == ["production"]


def test_tracing_that_is_configured_for_the_process_is_not_asked_for(traced, llm):
    def application():
        langsmith.configure(enabled=True, project_name="configured")
        try:
            evaluate_everything(llm)
            llm.invoke("Hello.")
        finally:
            langsmith.configure(enabled=None, project_name=None)

    contextvars.copy_context().run(application)
    assert traced == ["configured"]


@pytest.mark.parametrize("more", [{}, {"enabled": True}])
def test_a_tracing_context_around_the_run_gets_its_traces(traced, llm, more):
    with langsmith.tracing_context(project_name="search", **more):
        evaluate_everything(llm)
    assert len(traced) > 8 and set(traced) == {"search"}


def test_langchains_own_context_gets_them_too(traced, llm):
    with tracing_v2_enabled("search"):
        evaluate_everything(llm)
    assert "search" in traced
