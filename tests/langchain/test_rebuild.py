import pytest
from hypothesis import given, strategies as st
from langchain_core.load import dumps, loads
from langchain_core.messages import SystemMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder, PromptTemplate
from langchain_core.runnables import (
    ConfigurableField,
    RunnableBranch,
    RunnableParallel,
    RunnablePassthrough,
)
from langchain_core.tools import tool

import textopt_core as textopt
from textopt_langchain import apply, texts

DEMOS = textopt.format_demos([textopt.Demo({"q": "one {brace}"}, "1 {x}")])


def prompt(text):
    return ChatPromptTemplate([("system", text), ("human", "{q}")])


@tool
def look_up(order: str) -> str:
    """Find an order."""
    return order


SHAPES = {
    "sequence": (lambda m: prompt("A") | m | StrOutputParser(), ["system"]),
    "two steps": (
        lambda m: {"q": prompt("A") | m | StrOutputParser()} | prompt("B") | m,
        ["q.system", "step2.system"],
    ),
    "parallel": (
        lambda m: RunnableParallel(left=prompt("A") | m, right=prompt("B") | m),
        ["left.system", "right.system"],
    ),
    "branch": (
        lambda m: RunnableBranch((lambda row: True, prompt("A") | m), prompt("B") | m),
        ["branch1.system", "default.system"],
    ),
    "assign": (
        lambda m: RunnablePassthrough.assign(draft=prompt("A") | m) | prompt("B") | m,
        ["draft.system", "step2.system"],
    ),
    "retry": (lambda m: (prompt("A") | m).with_retry(), ["system"]),
    "fallbacks": (
        lambda m: (prompt("A") | m).with_fallbacks([prompt("B") | m]),
        ["step1.system", "fallback1.system"],
    ),
    "named": (
        lambda m: (
            RunnableParallel(a=prompt("A") | m)
            | (lambda _: {"q": "x"})
            | (prompt("B") | m).with_config(run_name="writer")
        ),
        ["a.system", "writer.system"],
    ),
    "bound tools": (lambda m: prompt("A") | m.bind_tools([look_up]), ["system"]),
    "configurable": (
        lambda m: prompt("A").configurable_fields(messages=ConfigurableField("m")) | m,
        ["system"],
    ),
    "shared prompt": (lambda m: RunnableParallel(dict.fromkeys("ab", prompt("A") | m)), ["system"]),
    "nested prompt": (lambda m: ChatPromptTemplate([prompt("A")]) | m, ["system"]),
    "string prompt": (lambda m: PromptTemplate.from_template("A {q}") | m, ["human"]),
    "message object": (lambda m: ChatPromptTemplate([SystemMessage("A {}")]) | m, ["system"]),
    "text parts": (
        lambda m: ChatPromptTemplate([("human", [{"text": "A"}, {"text": "{q}"}])]) | m,
        ["human"],
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_copy_sends_the_new_texts_and_the_original_the_old(shape, llm, server):
    make, names = SHAPES[shape]
    chain = make(llm)
    found = {name: text for name, text in texts(chain).items() if text}
    assert list(found) == names

    def sent(runnable):
        server.requests.clear()
        runnable.invoke({"q": "x"})
        return sorted(str(request.body) for request in server.requests)

    before = sent(chain)
    changed = {name: f'{text} NEW {{"a": 1}}' for name, text in found.items()}
    copy = apply(chain, changed)
    assert type(copy) is type(chain)
    assert texts(copy) == texts(chain) | changed
    assert [body.replace(' NEW {"a": 1}', "") for body in sent(copy)] == before != sent(copy)
    assert sent(chain) == before


@pytest.mark.parametrize(
    ("language", "tag"), [("f-string", "{q}"), ("mustache", "{{q}}"), ("jinja2", "{{ q }}")]
)
@given(st.lists(st.sampled_from([*"{}%#'a\n", "{{", "}}", "{{ 7*7 }}", "{context}", " TAG "])))
def test_only_the_seeds_variables_are_live(language, tag, parts):
    original = ChatPromptTemplate([("system", f"Ask {tag}")], template_format=language)
    text = "".join([*parts, " TAG ", *parts, "."])
    copy = apply(original, {"system": text.replace("TAG", tag)})
    assert copy.invoke({"q": "V"}).messages[0].content == text.replace("TAG", "V")


@pytest.mark.parametrize(("language", "tag"), [("mustache", "{{q}}"), ("jinja2", "{{q}}")])
def test_a_brace_beside_a_variable_stays_literal(language, tag):
    original = PromptTemplate.from_template(f"Ask {tag}", template_format=language)
    assert apply(original, {"human": f"{{{tag}}}"}).format(q="V") == "{V}"


def test_blocks_stay_live_and_must_stay_whole():
    source = "List: {% for x in q %}{{ x }}{% endfor %}"
    original = PromptTemplate.from_template(source, template_format="jinja2")
    assert apply(original, {"human": f"All: {source}"}).format(q=[1, 2]) == "All: List: 12"
    with pytest.raises(textopt.SetupError, match="breaks the template"):
        apply(original, {"human": "{% endfor %}{{ x }}{% for x in q %}"})


def test_escapes_are_not_shown_and_bad_texts_are_refused():
    chain = prompt('Say {{"a": 1}} for {q}')
    assert texts(chain) == {"system": 'Say {"a": 1} for {q}', "demos": ""}
    with pytest.raises(textopt.SetupError, match=r"lost the template variable \{q}"):
        apply(chain, {"system": "Say it"})
    with pytest.raises(textopt.SetupError, match="no text 'sys'"):
        apply(chain, {"sys": "x"})


def test_demos_are_turns_after_fixed_examples_and_before_the_history():
    fixed = [("system", "S"), ("human", "2+2"), ("ai", "4")]
    original = ChatPromptTemplate([*fixed, MessagesPlaceholder("past"), ("human", "Q: {q}")])
    assert list(texts(original)) == ["system", "human", "demos"]
    copy = apply(original, {"demos": DEMOS, "human": "Ask: {q}"})
    messages = copy.invoke({"q": "x", "past": [("human", "hi")]}).messages
    assert [(m.type, m.content) for m in messages[3:]] == [
        ("human", "Ask: one {brace}"),
        ("ai", "1 {x}"),
        ("human", "hi"),
        ("human", "Ask: x"),
    ]
    assert apply(copy, texts(original)) == original


def test_a_string_prompt_takes_demos_only_in_front_of_a_chat_model(llm, server):
    string = PromptTemplate.from_template("Say {q}")
    assert list(texts(string | (lambda value: value.text))) == ["human"]
    copy = apply(string | llm, {"demos": DEMOS})
    copy.invoke({"q": "x"})
    assert [role for role, _ in server.requests[0].turns] == ["user", "assistant", "user"]
    assert texts(copy) == {"human": "Say {q}", "demos": DEMOS}


@pytest.mark.filterwarnings("ignore")
def test_a_copy_serializes_with_its_new_texts():
    original = prompt("Old")
    original.invoke({"q": "x"})
    copy = apply(original, {"system": "New", "demos": DEMOS})
    assert "Old" not in str(copy._serialized)
    assert texts(loads(dumps(copy))) == {"system": "New", "demos": DEMOS}
