"""Listing, choosing and saving texts."""

import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, example, given, settings, strategies as st
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import StateGraph

import textopt_core as textopt
from graph_helpers import State, as_messages, last_text, prompt, search_options
from textopt_langchain import Texts, apply, optimize_runnable, texts

APPLICATION = """
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI

llm = ChatOpenAI(model="gpt-4o-mini", base_url=URL, api_key="none")
SYSTEM = "Route the ticket."
chain = RunnableLambda(lambda row: llm.invoke([("system", SYSTEM), ("user", row["text"])]).text)
"""


@tool
def look_up(text: str) -> str:
    """Find a ticket."""
    return text


@pytest.fixture
def agent(llm):
    return create_agent(llm, [look_up], system_prompt="Route it.\nNever promise money.")


@pytest.fixture
def options(task):
    return search_options(task, to_input=as_messages, to_output=last_text)


def test_texts_print_as_a_table_with_tools_frozen(agent):
    assert list(texts(agent)) == ["system"]
    assert str(texts(agent)).splitlines() == [
        "component     kind           characters  text",
        "system        prompt         30          Route it. Never promise money.",
        "tool.look_up  tool (frozen)  14          Find a ticket.",
    ]


def test_only_the_chosen_components_change(agent, options, server):
    choice = {"components": ["finder"], "rename": {"tool.look_up": "finder"}}
    result = optimize_runnable(agent, **options, **choice)
    assert all(list(record.texts) == ["finder"] for record in result.candidates)
    assert len({request.turns[0] for request in server.requests}) == 1
    assert len({str(request.body["tools"]) for request in server.requests}) > 1


def test_a_frozen_section_survives(agent, options, task):
    def reflect(prompt):
        assert "exactly as they are: Never promise money." in prompt
        return next(replies, None) or task.revise(prompt)

    replies = iter(["Send parcel tickets to shipping."])
    options |= {"reflect": reflect, "frozen_sections": {"system": "Never promise money."}}
    result = optimize_runnable(agent, **options)
    assert "changes the frozen section" in result.candidates[1].reason
    assert result.test_gain > 0 and "Never promise money." in result.best_candidate["system"]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"components": ["all"]}, "no text 'all'. The texts are: 'system', 'tool.look_up'"),
        ({"components": "system"}, "takes a list"),
        ({"config": "fast"}, "config takes a dict"),
        ({"handles": ["tone"]}, "list of TextHandle"),
        ({"rename": ["system"]}, "dict of new names"),
        ({"frozen_sections": ["Route"]}, "dict of passages"),
        ({"component": ["system"]}, "Did you mean 'components'"),
        ({"adapter": object()}, "makes textopt's adapter itself"),
        ({"to_output": "messages"}, "to_output takes a function"),
        ({"to_input": None}, "graph reads only 'messages'.* has 'text'.*to_input="),
        ({"components": []}, "No text is chosen"),
        ({"tools": ["look_up"]}, "True or False"),
        ({"rename": {"sys": "a"}}, "no text 'sys'"),
        ({"rename": {"tool.look_up": "system"}}, "Two texts would be named 'system'"),
        ({"constants": ["MISSING"]}, "no code of the runnable reads"),
        ({"frozen_sections": {"system": ["Always"]}}, "does not contain 'Always'"),
    ],
)
def test_a_bad_choice_is_refused(agent, options, server, choice, message):
    with pytest.raises(textopt.SetupError, match=message):
        optimize_runnable(agent, **options | choice)
    assert not server.requests


def test_a_result_can_be_applied_also_when_read_back(agent, options, tmp_path):
    rename = {"system": "router"}
    result = optimize_runnable(agent, **options | {"run_dir": tmp_path}, rename=rename)
    assert result.best_candidate != result.seed_candidate
    for copy in (apply(agent, result), apply(agent, textopt.load_run(tmp_path), rename=rename)):
        assert texts(copy, rename=rename) == result.best_candidate
    for wrong, message in ((None, "Expected a result"), ("missing.json", "cannot be read")):
        with pytest.raises(textopt.SetupError, match=message):
            apply(agent, wrong)


def test_a_graph_must_be_compiled():
    with pytest.raises(textopt.SetupError, match=r"compile\(\)"):
        texts(StateGraph(State))


def test_a_new_process_without_langgraph_sends_what_was_scored(task, server, tmp_path):
    source, path = f"URL = {server.base_url!r}{APPLICATION}", tmp_path / "best.yaml"
    exec(source, application := {"__name__": "application"})
    options = search_options(task, constants=["SYSTEM"], rename={"SYSTEM": "router"})
    result = optimize_runnable(application["chain"], **options)
    result.save(path)
    assert result.test_gain > 0
    scored = [request.body for request in server.requests]
    script = (
        f"import sys; sys.modules.update(langgraph=None, langchain=None)\n{source}\n"
        f"from textopt_langchain import apply\n"
        f"apply(chain, {str(path)!r}).invoke({task.test_set[1]})"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert server.requests[-1].turns[0][1] == result.best_candidate["router"]
    assert len(server.requests) == len(scored) + 1 and server.requests[-1].body in scored


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(st.sampled_from("ab: #|-{}'\"\n\r\t\x85\u2028é")))
@example("no")
def test_a_file_keeps_any_text(tmp_path, name, text):
    Texts({"system": text}).save(tmp_path / name)
    assert Texts.load(tmp_path / name) == {"system": text}


def test_a_file_is_plain_and_a_bad_one_is_refused(tmp_path):
    texts(prompt("Old")).save(path := tmp_path / "a.json")
    assert json.loads(path.read_text()) == {"system": "Old", "demos": ""}
    for content, message in {
        "[]": "must map",
        "{": "cannot be read",
        '{"_textopt": 3}': "not as save",
        '{"system": 1}': "string",
    }.items():
        path.write_text(content)
        with pytest.raises(textopt.SetupError, match=message):
            apply(prompt("Old"), path)
