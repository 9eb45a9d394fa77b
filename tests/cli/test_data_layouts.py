"""The data files of other tools give the result of a clean file, or a message with the cause."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest

from textopt_cli.data import DataWarning, load_rows
from textopt_core import SetupError

ANSWERS = {"Is a trout a fish?": "Yes", "Is a moth a bird?": "No"}
EVALUATE = "evaluate prompt.txt --model gpt-5-mini --concurrency 1"
SYSTEM = ("system", "Route the ticket.")


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def write(name, rows):
    with Path(name).open("w", newline="") as file:
        if name.endswith(".csv"):
            cells = [[c if isinstance(c, str) else json.dumps(c) for c in r.values()] for r in rows]
            csv.writer(file).writerows([rows[0], *cells])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)


@pytest.fixture(autouse=True)
def always_yes(server):
    server.respond = lambda request: "Yes"


LAYOUTS = {
    "chat": (lambda q, a: {"messages": [user(q), assistant(a)]}, ""),
    "chat that repeats the prompt": (
        lambda q, a: {
            "id": q[5:],
            "messages": [{"role": "system", "content": SYSTEM[1]}, user(q), assistant(a)],
        },
        "",
    ),
    "chat with a label": (
        lambda q, a: {"messages": [user(q), assistant(a)], "label": a},
        "--expected label",
    ),
    "chat with a label that differs": (
        lambda q, a: {"messages": [user(q), assistant(f"I say {a}.")], "expected": a},
        "",
    ),
    "nested chat with a nested label": (
        lambda q, a: {"body": {"messages": [user(q), assistant(f"I say {a}.")], "label": a}},
        "--input messages --expected body.label",
    ),
    "chat as pandas writes it": (lambda q, a: {"messages": repr([user(q), assistant(a)])}, ""),
    "nested chat": (
        lambda q, a: {"body": {"messages": [user(q), assistant(a)]}},
        "--input messages",
    ),
    "ShareGPT": (
        lambda q, a: {
            "conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]
        },
        "",
    ),
    "evals": (lambda q, a: {"input": [user(q)], "ideal": a}, ""),
    "evals list": (lambda q, a: {"input": [user(q)], "ideal": ["Maybe", a]}, "--expected ideal"),
    "evals item": (lambda q, a: {"item": {"question": q, "label": a}}, "--expected label"),
    "promptfoo": (
        lambda q, a: {
            "description": f"says {a}",
            "vars": {"question": q},
            "assert": [{"type": "icontains", "value": a.upper()}],
        },
        "",
    ),
    "promptfoo columns": (lambda q, a: {"q": q, "__Expected": a, "__description": a}, ""),
    "promptfoo column named": (
        lambda q, a: {"q": q, "__expected": f"contains: {a}"},
        "--expected __expected",
    ),
    "LangSmith": (
        lambda q, a: {"id": q[5:], "inputs": {"q": q}, "outputs": {"a": a}, "metadata": {"doc": q}},
        "--group-by metadata.doc",
    ),
    "LangSmith chat": (
        lambda q, a: {
            "inputs": {"input": [{"type": "human", "data": {"content": q}}]},
            "outputs": {"output": {"type": "ai", "data": {"content": a}}},
        },
        "",
    ),
    "LangSmith with two outputs": (
        lambda q, a: {"inputs": {"q": q}, "outputs": {"answer": a, "why": a}},
        "--expected outputs.answer",
    ),
    "LangSmith columns": (lambda q, a: {"input_q": q, "output_answer": a}, "--expected answer"),
    "Braintrust": (
        lambda q, a: {"id": q[5:], "_xact_id": "1", "input": {"q": q}, "expected": a, "tags": [a]},
        "",
    ),
    "nested": (
        lambda q, a: {"data": {"ask": {"text": q}, "label": a}},
        "--input data.ask.text --expected data.label",
    ),
}


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.csv"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_question_is_sent_and_the_answer_is_the_reference(cli, server, layout, name):
    make, options = LAYOUTS[layout]
    write(name, [make(*pair) for pair in ANSWERS.items()])
    result = cli(f"{EVALUATE} --data {name} {options} --json")
    assert (result["score"], result["notes"]) == (0.5, [])
    assert {tuple(r.turns) for r in server.requests} == {(SYSTEM, ("user", q)) for q in ANSWERS}


@pytest.mark.parametrize("layout", ["chat", "evals list", "promptfoo column named", "LangSmith"])
def test_the_files_of_a_split_score_as_the_whole_does(cli, layout):
    make, options = LAYOUTS[layout]
    words = ["ash", "birch", "cedar", "elm", "fir", "larch", "oak", "yew"]
    write("rows.csv", [make(word, "Yes") for word in words])
    cli(f"split --data rows.csv {options}")
    assert cli(f"{EVALUATE} --data splits/test.jsonl {options} --json")["score"] == 1


def test_a_whole_conversation_is_sent_as_turns_or_printed_as_a_transcript(cli, server):
    turns = [
        {"role": "system", "content": "Be brief."},
        user("Hi"),
        assistant("Hello"),
        user("Ok?"),
    ]
    write("rows.jsonl", [{"messages": [*turns, assistant("Yes") | {"weight": 1}]}])
    assert cli(f"{EVALUATE} --data rows.jsonl --json")["score"] == 1
    assert server.requests[0].body["messages"][1:] == turns
    Path("prompt.txt").write_text("Go on:\n{messages}")
    cli(f"{EVALUATE} --data rows.jsonl")
    shown = "Go on:\nsystem: Be brief.\nuser: Hi\nassistant: Hello\nuser: Ok?"
    assert server.requests[1].turns == [("user", shown)]


def test_chat_rows_serve_as_examples_after_their_system_message(cli, server, task):
    from textopt_core.testing.server import keyword_models

    server.respond = keyword_models
    brief = {"role": "system", "content": "Be brief."}
    chats = [[brief, user(row["text"]), assistant(row["expected"])] for row in task.rows(24)]
    write("rows.jsonl", [{"messages": each} for each in chats])
    result = cli("optimize prompt.txt --data rows.jsonl --model gpt-5-mini --max-calls 50 --json")
    longest = max((each.turns for each in server.requests), key=len)
    assert [role for role, _ in longest[:4]] == ["system", "system", "user", "assistant"]
    searched = [each.turns for each in server.requests]
    server.requests.clear()
    cli(f"evaluate {result['prompt']} --data rows.jsonl --model gpt-5-mini")
    assert any(each.turns in searched for each in server.requests)


def test_a_tool_call_is_a_reference_answer():
    call = {"id": "1", "function": {"name": "route", "arguments": '{"to": "bugs"}'}}
    write("rows.jsonl", [{"messages": [user("Hi"), {"role": "assistant", "tool_calls": [call]}]}])
    expected = [{"name": "route", "arguments": {"to": "bugs"}}]
    assert load_rows("rows.jsonl") == [{"messages": [user("Hi")], "expected": expected}]


def test_a_chain_gets_an_exports_inputs_and_not_its_outputs(cli):
    Path("app.py").write_text(
        "from langchain_core.prompts import ChatPromptTemplate\n"
        "from langchain_openai import ChatOpenAI\n"
        "def checked(row):\n"
        "    assert 'outputs' not in row\n"
        "    return row\n"
        "prompt = ChatPromptTemplate([('system', 'Answer.'), ('human', '{q}')])\n"
        "chain = checked | prompt | ChatOpenAI(model='gpt-4o-mini')\n"
        "def own(row): return {'q': row['messages'][:-1][0]['content']}\n"
    )
    write("rows.jsonl", [LAYOUTS["LangSmith"][0](*pair) for pair in ANSWERS.items()])
    assert cli("evaluate app.py:chain --data rows.jsonl --json")["score"] == 0.5
    write("rows.jsonl", [LAYOUTS["chat"][0](*pair) for pair in ANSWERS.items()])
    assert (
        cli("evaluate app.py:chain --data rows.jsonl --to-input app.py:own --json")["score"] == 0.5
    )


def test_a_promptfoo_configuration_is_scored_by_all_its_assertions(cli):
    Path("prompt.txt").write_text("Answer {{question}}")
    Path("promptfooconfig.yaml").write_text("""
prompts: [file://prompt.txt]
defaultTest:
  assert: [{type: not-contains, value: "{{question}}"}]
tests:
  - {vars: {question: passes}, assert: [{type: equals, value: Yes}]}
  - {vars: {question: passes too}, assert: [{type: regex, value: ^Y}, {type: not-is-json}]}
  - {vars: {question: e}, assert: [{type: equals, value: Yes}]}
  - {vars: {question: fails}, assert: [{type: contains-any, value: [yes, No]}]}
""")
    assert cli(f"{EVALUATE} --data promptfooconfig.yaml --out out.jsonl --json")["score"] == 0.5
    rollouts = map(json.loads, Path("out.jsonl").read_text().splitlines())
    failed = {each["row"]["vars"]["question"] for each in rollouts if not each["score"]}
    assert failed == {"e", "fails"}


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"q": "a", "__expected": "llm-rubric: is kind"}, "", "only promptfoo can apply"),
        ({"vars": {"q": "file://a.txt"}}, "", "names a file"),
        ({"vars": {"q": ["a", "b"]}}, "", "one test for each value"),
        ({"inputs": {"q": "a"}, "outputs": {"b": 1, "c": 2}}, "", '"outputs.b", "outputs.c"'),
        ({"input": "a", "expected": {"b": 1}, "metadata": {}}, "", '"expected.b"'),
        ({"inputs": {"q": "a"}, "outputs": {"b": 1}}, "--input outputs", "is the reference answer"),
        ({"inputs": {"q": "a"}, "outputs": {"b": 1}}, "--input b", "no column 'b'"),
        ({"input": "a", "ideal": "b"}, "--input ideal", "is the reference answer"),
        ({"a": {"q": 1}, "b": {"q": 2}, "expected": 1}, "--input q", "could be a.q or b.q"),
        ({"chat": [user("a"), assistant("b")], "expected": "c"}, "", "the assistant's turn"),
        ({"messages": [user("a"), assistant("b")], "tools": [{}]}, "", "tools are not sent"),
        ({"contents": [{"role": "model", "parts": []}]}, "", "line 1, each of its contents needs"),
        ({"input": "a", "options": "b", "expected": "c"}, "", "Which of the columns"),
        ({"item": "a", "description": "b", "expected": "c"}, "", "Which of the columns"),
    ],
)
def test_an_ambiguous_row_is_refused_before_any_spend(cli, server, row, options, message):
    write("rows.jsonl", [row, row])
    assert message in cli(f"{EVALUATE} --data rows.jsonl {options}", exits=2).stderr
    assert not server.requests


def test_a_nested_answer_is_taken_out_of_the_object_that_is_sent(cli, server):
    write("rows.jsonl", [{"data": {"a": "x", "b": "y", "label": "Yes"}}] * 2)
    assert cli(f"{EVALUATE} --data rows.jsonl --expected label --json")["score"] == 1
    assert server.requests[0].turns[1] == ("user", '{"a": "x", "b": "y"}')


def test_an_empty_string_is_an_answer(cli, server):
    rows = [{"text": "a", "expected": "Yes"}, {"text": "b", "expected": ""}]
    write("rows.jsonl", rows)
    write("rows.csv", rows)
    assert cli(f"{EVALUATE} --data rows.jsonl --json")["score"] == 0.5
    assert "--keep-blank" in cli(f"{EVALUATE} --data rows.csv --json")["notes"][0]
    server.respond = lambda request: ""
    assert cli(f"{EVALUATE} --data rows.csv --keep-blank --json")["score"] == 0.5


def test_a_merged_cell_belongs_to_each_of_its_rows():
    book = openpyxl.Workbook()
    grid = [
        ["context", "question", "label"],
        [None, "in English"],
        ["Doc", "a", "yes"],
        [None, "b"],
        [],
        ["Second part"],
        [None, "c", "no"],
    ]
    for row in grid:
        book.active.append(row)
    for cells in ("A1:A2", "C1:C2", "A3:A5", "C3:C4", "A6:C6"):
        book.active.merge_cells(cells)
    book.save("rows.xlsx")
    with pytest.warns(DataWarning, match="left out: row 2, row 6"):
        rows = load_rows("rows.xlsx", expected="label")
    cells = [list(row.values()) for row in rows]
    assert cells == [["Doc", "a", "yes"], ["Doc", "b", "yes"], ["", "c", "no"]]


def test_a_transcript_of_messages_never_ends_in_the_assistants_turn(cli, server):
    chat = [user("a"), assistant("b")]
    write("rows.jsonl", [{"Messages": chat, "chat": chat, "expected": "c"}])
    Path("prompt.txt").write_text("Go on: {messages}")
    cli(f"{EVALUATE} --data rows.jsonl")
    refusal = cli(f"{EVALUATE} --data rows.jsonl --input messages=chat", exits=2).stderr
    assert "the assistant's turn" in refusal
    assert [each.turns for each in server.requests] == [[("user", "Go on: a")]]


HISTORY = [user("Hi"), assistant("Hello")]
THEN_QUESTION = json.dumps(
    [{"role": "system", "content": SYSTEM[1]}, user("{messages}"), user("{q}")]
)
CHAIN = """\
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI
messages = [("system", "Route the ticket."), ("placeholder", "{messages}"), ("human", "{q}")]
chain = ChatPromptTemplate(messages) | ChatOpenAI(model="gpt-4o-mini")
"""


@pytest.mark.parametrize("target", ["a.json --model gpt-5-mini", "history_app.py:chain"])
def test_history_before_a_question_keeps_its_last_turn(cli, server, target):
    Path("a.json").write_text(THEN_QUESTION)
    Path("history_app.py").write_text(CHAIN)
    # The second row's answer happens to equal its last turn, and the third has no answer.
    answers = {"a": "Yes", "b": "Hello", "c": None}
    write("rows.jsonl", [{"messages": HISTORY, "q": q, "expected": a} for q, a in answers.items()])
    assert cli(f"evaluate {target} --data rows.jsonl --json")["score"] == 0.5
    before = (SYSTEM, ("user", "Hi"), ("assistant", "Hello"))
    assert {tuple(r.turns) for r in server.requests} == {(*before, ("user", q)) for q in "ab"}


@pytest.mark.parametrize("reference", [{}, {"expected": "Yes"}])
def test_a_chat_that_ends_the_request_loses_its_answer(cli, server, reference):
    Path("a.json").write_text(
        json.dumps([{"role": "system", "content": "Use {q}"}, user("{messages}")])
    )
    write("rows.jsonl", [{"messages": HISTORY, "q": "a", **reference}])
    cli("evaluate a.json --model gpt-5-mini --data rows.jsonl")
    assert [each.turns for each in server.requests] == [[("system", "Use a"), ("user", "Hi")]]


@pytest.mark.parametrize(
    ("name", "prompt", "options", "reference"),
    [
        ("a.json", THEN_QUESTION, "", {}),
        ("a.json", THEN_QUESTION, "", {"expected": "Hello"}),
        ("a.txt", "Chat: {messages}\nAnswer {q}", "", {"expected": "Yes"}),
        ("a.txt", "Answer {q}", "--input q --input messages", {"expected": "Yes"}),
        ("a.txt", "Answer {q} after {messages}", "", {}),
    ],
)
def test_a_turn_that_may_be_history_or_answer_is_refused(
    cli, server, name, prompt, options, reference
):
    Path(name).write_text(prompt)
    line = f"evaluate {name} --model gpt-5-mini --data rows.jsonl {options}"
    write("rows.jsonl", [{"messages": HISTORY, "q": "a", **reference}])
    assert "either history or the answer" in cli(line, exits=2).stderr
    assert not server.requests
    placed = prompt if "{messages}" in prompt else f"Chat: {{messages}}\n{prompt}"
    Path(name).write_text(placed.replace("messages", "history"))
    write("rows.jsonl", [{"history": HISTORY, "q": "a", "expected": "Yes"}])
    cli(line.replace("messages", "history"))
    assert "Hello" in str(server.requests[0].turns)


def test_without_a_prompt_history_is_never_cut(cli):
    rows = [{"messages": HISTORY, "q": q, "expected": "Yes"} for q in "abcdefgh"]
    write("rows.jsonl", rows)
    with pytest.raises(SetupError, match="last_turn="):
        load_rows("rows.jsonl")
    assert load_rows("rows.jsonl", last_turn="history") == rows
    assert load_rows("rows.jsonl", last_turn="answer")[0]["messages"] == HISTORY[:1]
    cli("split --data rows.jsonl")
    assert json.loads(Path("splits/test.jsonl").read_text().splitlines()[0]) in rows


def test_the_decimal_mark_that_an_error_asks_for_can_be_given(cli, server):
    server.respond = lambda request: "1200"
    write("rows.jsonl", [{"text": "How many?", "expected": "1.200"}])
    line = f"{EVALUATE} --data rows.jsonl --metric number"
    assert '--decimal ","' in cli(line, exits=2).stderr
    assert [cli(f"{line} --decimal {mark} --json")["score"] for mark in ",."] == [1, 0]
    assert "--metric number" in cli(f"{EVALUATE} --data rows.jsonl --decimal ,", exits=2).stderr
