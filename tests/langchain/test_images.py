"""The files that a chain sends, as a LangChain reflection model and a judge get them."""

import base64
import re

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda

import textopt_core as textopt
from graph_helpers import last_text
from textopt_core.testing import Refusal
from textopt_langchain import optimize_runnable


def encoded(start, number):
    return base64.b64encode(start + bytes([number]) * 30_000).decode()


def png(number):
    return encoded(b"\x89PNG\r\n\x1a\n\0\0\0\r", number)


def files(request):
    content = request.body["messages"][-1]["content"]
    blocks = [each for each in content if each["type"] != "text"] if type(content) is list else []
    return [each.get("image_url", {}).get("url") or each["file"]["file_data"] for each in blocks]


def search(server, llm, runnable, *, refuse=False, **options):
    """The reflection requests and the task's requests of a short search."""

    def respond(request):
        if request.turns[0][0] == "system":
            return "a"
        return Refusal(400) if refuse and files(request) else "```\nLabel it.\nLook closely.\n```"

    server.respond = respond
    result = optimize_runnable(
        runnable,
        **{"reflect": llm, "optimizer": textopt.GepaOptimizer()} | options,
        training_set=[{"n": n, "expected": "b"} for n in range(4)],
        validation_set=[{"n": n, "expected": "b"} for n in range(4, 8)],
        score=textopt.ExactMatch(),
        max_metric_calls=16,
    )
    assert len(result.candidates) > 1
    assert not any(re.search(r"[\w+/]{100}", text) for r in server.requests for _, text in r.turns)
    return [
        [each for each in server.requests if (each.turns[0][0] == "system") is is_task]
        for is_task in (False, True)
    ]


def template(url):
    human = [{"type": "image_url", "image_url": {"url": url}}]
    return ChatPromptTemplate([("system", "Label it."), ("human", human)])


@pytest.mark.parametrize(
    ("url", "value"),
    [
        ("{x}", lambda n: f"data:image/png;base64,{png(n)}"),
        ("data:image/png;base64,{x}", png),
        ("{x}", lambda n: f"https://files.example/photo/{n}"),
        ("https://files.example/photo/{x}", str),
    ],
    ids=["data URL", "base64", "link", "part of a link"],
)
def test_reflection_sees_the_images_that_a_template_sent(server, llm, url, value):
    chain = template(url) | llm | StrOutputParser()
    reflections, _ = search(server, llm, chain, to_input=lambda row: {"x": value(row["n"])})
    sent = files(reflections[0])
    assert len(sent) == 3 and set(sent) <= {url.format(x=value(n)) for n in range(4)}


def test_reflection_sees_a_document_that_a_step_loads(server, llm):
    def load(row):
        block = {"type": "file", "base64": encoded(b"%PDF-1.7", row["n"]), "filename": "a.pdf"}
        text = {"type": "text", "text": "Read."}
        return {"messages": [HumanMessage([text, block | {"mime_type": "application/pdf"}])]}

    chain = RunnableLambda(load) | create_agent(llm, system_prompt="Label it.")
    [reflection, *_], rollouts = search(server, llm, chain, to_output=last_text)
    assert len(files(reflection)) == 3
    assert set(files(reflection)) <= {each for request in rollouts for each in files(request)}


def test_a_model_that_refuses_images_and_a_function_get_markers(server, llm):
    chain, options = template("{x}") | llm, {"to_input": lambda row: {"x": png(row["n"])}}
    (refused, accepted, *_), _ = search(server, llm, chain, refuse=True, **options)
    assert files(refused) and not files(accepted) and "[image " in accepted.turns[0][1]
    server.requests.clear()
    wrapped = RunnableLambda(lambda text: text.strip()) | llm
    assert not any(map(files, search(server, llm, chain, reflect=wrapped, **options)[0]))


def test_a_judge_sees_the_image_in_a_message(server, llm):
    server.respond = lambda request: re.search(r"GRADES-\w+", request.turns[0][1])[0] + "\ngood: 5"
    drawn = AIMessage([{"type": "image", "base64": png(1), "mime_type": "image/png"}])
    judge = textopt.Judge(llm.with_retry() | StrOutputParser(), {"good": "It is a cat."})
    adapter = textopt.FunctionAdapter(lambda texts, row: drawn, judge)
    assert textopt.evaluate({"s": "."}, adapter=adapter, rows=[{"ask": "A cat."}]).test_score == 1
    assert files(server.requests[0]) == [f"data:image/png;base64,{png(1)}"]
