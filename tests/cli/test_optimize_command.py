import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest
from click.testing import CliRunner

import textopt_core as textopt
from textopt_cli.main import main
from textopt_cli.task.objects import load_object
from textopt_core.testing import ChatServer, Refusal
from textopt_core.testing.server import keyword_models
from textopt_langchain import apply

DATA = "--data tickets.csv --expected label"
TASK = f"prompt.txt {DATA} --model gpt-5-mini"
SEARCH = f"optimize {TASK} --reflect gpt-5 --max-calls 90"
CHAIN = """
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI

print("starting up")
prompt = ChatPromptTemplate([("system", "Route the ticket."), ("human", "{Text}")])
chain = prompt | ChatOpenAI(model="gpt-4o-mini") | StrOutputParser()
"""


def test_a_prompt_and_a_spreadsheet_give_a_better_prompt(cli, server):
    shown = cli(
        f"optimize prompt.txt {DATA} --model openai/gpt-5-mini --reflect openai/gpt-5 --max-cost 5"
    )
    assert "20 training, 10 validation, 10 test" in shown.stderr
    assert shown.stdout.startswith("Held-out gain: +")
    assert all(part in shown.stdout for part in ("95% interval", "\n+", "$0.0", "Length"))
    assert "<html" in Path(re.search(r"Report +(\S+)", shown.stdout)[1]).read_text()
    assert Path("prompt.txt").read_text() == "Route the ticket.\n"

    searched = {json.dumps(each.turns) for each in server.requests}
    server.requests.clear()
    best = re.search(r"New prompt (\S+)", shown.stdout)[1]
    scores = cli(f"compare prompt.txt {best} {DATA} --model gpt-5-mini --json")["candidates"]
    assert scores[best]["gain"]["low"] > 0
    longest = max(len(each.turns) for each in server.requests)
    assert any(json.dumps(e.turns) in searched for e in server.requests if len(e.turns) == longest)


def test_a_chain_and_a_workbook_go_to_langsmith(cli, task, smith):
    Path("app.py").write_text(CHAIN)
    book = openpyxl.Workbook()
    for row in [["text", "label"], *(list(row.values()) for row in task.rows(40))]:
        book.active.append(row)
    book.save("tickets.xlsx")
    result = cli(
        "optimize app.py:chain --data tickets.xlsx --expected label --scorer Levenshtein "
        "--langsmith ticket-triage --max-calls 600 --json"
    )
    assert result["test_gain"]["low"] > 0
    assert any(name.endswith("/held-out") for name in smith.experiments())
    better = apply(load_object("app.py:chain"), result["prompt"])
    assert better.invoke({"Text": "Ticket #99: my parcel"}) == "shipping"


def test_a_dspy_module_gets_only_its_inputs_and_loads_the_winner(cli, server, task):
    Path("program.py").write_text(
        "import os, dspy\n"
        "route = dspy.Predict(dspy.Signature('ticket -> label', 'Route the ticket.'))\n"
        "def same(gold, pred): return gold.label == pred.label\n"
        "route.set_lm(dspy.LM('openai/tiny', 'chat', api_base=os.environ['OPENAI_BASE_URL']))\n"
    )

    def respond(request):
        if request.body["model"] == "gpt-5":
            return keyword_models(request)
        answer = task.answer(request.turns[0][1], {}, request.turns[-1][1])
        return f"<label>\n{answer}\n</label>"

    server.respond = respond
    result = cli(
        f"optimize program.py:route {DATA} --input ticket=text --reflect gpt-5 --max-calls 160 "
        "--no-demos --json"
    )
    assert result["test_score"] > result["test_seed_score"]
    both = "--input ticket=text --metric program.py:same --scorer ExactMatch --metric exact"
    assert cli(f"evaluate program.py:route {DATA} {both} --json")["score"] == 0.125
    route = load_object("program.py:route")
    route.load(result["prompt"])
    assert route.signature.instructions in result["best_candidate"].values()
    assert "Send " in route.signature.instructions


def test_a_dry_run_prices_the_plan_and_needs_no_key(cli, server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert re.search(r"Cost +roughly \$0\.\d", cli(f"{SEARCH} --dry-run").stdout)
    cli(f"{SEARCH} --dry-run --scorer Factuality --judge-model gpt-5 --key-env NOT_SET")
    assert not server.requests and not Path(".textopt").exists()
    assert "Set OPENAI_API_KEY" in cli(SEARCH, exits=2).stderr


def test_a_text_file_gets_no_examples_and_keeps_its_braces(cli):
    seed = 'Route it, as in {"queue": "x"}.\nTicket: {text}\n'
    Path("prompt.txt").write_text(seed)
    Path("app.py").write_text(
        "from textopt_core.testing import KeywordTask\nreflect = KeywordTask.revise\n"
    )
    line = f"optimize {TASK} --reflect app.py:reflect --max-calls 90 --out prompt.txt"
    assert "--force" in cli(line, exits=2).stderr
    assert Path("prompt.txt").read_text() == seed
    result = cli(f"{line} --force --json")
    assert "cannot hold examples" in result["notes"][0] and not result["best_candidate"]["demos"]
    assert Path("prompt.txt").read_text() == result["best_candidate"]["user"] + "\n"
    assert result["best_candidate"]["user"].startswith(seed + "Send ")


def test_a_proposal_cannot_gain_a_variable_that_was_not_scored(cli, server):
    def respond(request):
        reply = keyword_models(request)
        return reply.replace("Route the ticket.", "Route {text}.")

    server.respond = respond
    result = cli(f"{SEARCH} --no-demos --json")
    assert result["best_id"] == 0 and result["prompt"] is None
    reasons = {each.reason for each in textopt.load_run(result["run_dir"]).candidates}
    assert "it adds the variable {text}" in " ".join(filter(None, reasons))


@pytest.mark.parametrize(("how", "code"), [("refusal", 3), ("ctrl-c", 130)])
def test_a_stopped_run_prints_the_command_that_resumes_it(cli, server, how, code):
    def respond(request):
        if len(server.requests) == 15 and how == "ctrl-c":
            os.kill(os.getpid(), signal.SIGINT)
        is_refused = len(server.requests) >= 15 and how == "refusal"
        return (
            Refusal(401, "bad sk-the-real-key-0123456789")
            if is_refused
            else keyword_models(request)
        )

    server.respond = respond
    stopped = cli(f"{SEARCH} --concurrency 1 --guidance 'Be brief.' --out best.json", exits=code)
    assert "the-real-key" not in stopped.output
    server.respond = keyword_models
    result = cli(re.search("To resume: textopt (.*)", stopped.stderr)[1] + " --json")
    paid = sum(result[f"{kind}_calls"] for kind in ("metric", "test_metric", "reflection"))
    assert len(server.requests) == paid + result["extra_attempts"]
    assert result["test_gain"]["value"] > 0 and Path("best.json").exists()


@pytest.fixture
def local():
    with ChatServer() as running:
        yield running


def test_a_named_endpoint_gets_settings_but_no_providers_key(cli, server, local, monkeypatch):
    import litellm

    keys, send = [], litellm.acompletion
    monkeypatch.setattr(
        litellm, "acompletion", lambda *a, **k: keys.append(k["api_key"]) or send(*a, **k)
    )
    monkeypatch.setenv("LOCAL", "local-secret")
    line = f"evaluate prompt.txt {DATA} --model tiny --base-url {local.base_url} --json"
    result = cli(f"{line} --setting max_tokens=16 --price tiny=1,0 --max-cost 1")
    assert result["usage"]["cost_usd"] == pytest.approx(40 * 100 / 1e6)
    assert local.requests[0].body["max_tokens"] == 16 and set(keys) == {"none"}
    assert not server.requests
    cli(f"{line} --key-env LOCAL")
    assert keys[-1] == "local-secret"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"optimize {TASK}", "--max-calls, --max-cost or --max-seconds"),
        (f"optimize {TASK} --max-calls 3", "--max-calls 3 cannot pay"),
        (f"optimize {TASK} --max-cost -1", "--max-cost must be"),
        (f"optimize {TASK} --max-cost 1 --reflect openai/mine", "--price openai/mine=IN,OUT"),
        (f"optimize {TASK} --max-calls 90 --no-demos", "pass --reflect to rewrite"),
        (f"{SEARCH} --max-cots 5", "--max-cost"),
        (f"{SEARCH} --expected lable", "no column 'lable'"),
        (f"{SEARCH} --data nothing.csv", "does not exist"),
        (f"{SEARCH} --scorer Levenstein", "Did you mean 'Levenshtein'"),
        (f"{SEARCH} --metric number", "Row 1 of --data cannot be used"),
        (f"{SEARCH} --judge polite", "needs --judge-model"),
        (f"{SEARCH} --input label", "is the reference answer"),
        (f"evaluate app.py:chain {DATA} --input Text=Label", "is the reference answer"),
        (f"evaluate {TASK} --input text --group-by Text", "'text' and 'Text' are one column"),
        (f"{SEARCH} --setting api_key=x", "--key-env"),
        (f"{SEARCH} --reflect-setting api_base=URL --dry-run", "--reflect-base-url"),
        (f"{SEARCH} --base-url http://[ --dry-run", "--base-url must be like"),
        (f"{SEARCH} --reflect plain.py:thing --reflect-setting seed=1", "is set up by your code"),
        (f"{SEARCH} --scorer Factuality --judge-model plain.py:thing", "needs an openai/"),
        (f"evaluate app.py:chain {DATA} --to-output plain.py:thing", "is not a function"),
        (f"evaluate roles.json {DATA} --model gpt-5", "has the role 'human'"),
        (f"evaluate {TASK} --data test_set.csv", "Error: test_set.csv: it has no column"),
        (f"preflight {TASK} --max-rows 0", "--max-rows must be"),
        (f"preflight {TASK} --labels labels.csv", "write the score 'nan' like 0.5"),
        (f"{SEARCH} --price cheap", "MODEL=IN,OUT"),
        (f"{SEARCH} --optimizer-setting size=1", "no racing setting 'size'"),
        (f"{SEARCH} --freeze sys", "--freeze: There is no component 'sys'"),
        (f"{SEARCH} --run-dir .", "holds other files"),
        (f"{SEARCH} --out no/such.txt", "no folder"),
        (f"optimize prompt.txt {DATA} --max-calls 90", "needs --model"),
        ("evaluate prompt.txt --data tickets.csv --model gpt-5", '--expected, and one of "text"'),
        (f"evaluate typo.txt {DATA} --model gpt-5", "has {txet}, but the input columns"),
        (f"evaluate mustache.txt {DATA} --model gpt-5", "has both {text} and {{text}}"),
        (f"evaluate {TASK} --data wide.csv", 'Which of the columns "id", "text"'),
        (f"evaluate broken.py:chain {DATA}", "failed at line 2: KeyError"),
        (f"evaluate plain.py:chain {DATA}", "has no 'chain'. It has: thing"),
        (f"evaluate plain.py:thing {DATA}", "Name a LangChain runnable"),
        (f"evaluate plain.py {DATA}", "plain.py:chain"),
        (f"compare {TASK}", "two or more"),
        (f"distill {TASK}", "--prompt none"),
        ("report .", "holds no textopt run"),
        ("upload .", "--langsmith DATASET"),
    ],
)
def test_a_mistake_is_one_line_before_any_spend(cli, server, line, message):
    files = {
        "typo.txt": "Route {txet}",
        "mustache.txt": "Route {{text}} or {text}",
        "wide.csv": "id,text,label\n1,a,b",
        "broken.py": "import os\nos.environ['NOT_SET']",
        "plain.py": "thing = 1",
        "app.py": CHAIN.replace('print("starting up")', ""),
        "roles.json": '[{"role": "human", "content": "Route {text}"}]',
        "test_set.csv": "text\na",
        "labels.csv": "text,label,output,score\na,b,c,nan",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    [error] = cli(line, exits=2).output.splitlines()
    assert error.startswith("Error: ") and message in error
    assert not server.requests


@pytest.mark.parametrize("tracker", ["langsmith", "braintrust"])
def test_a_tracker_without_its_key_is_refused(cli, server, smith, brain, monkeypatch, tracker):
    monkeypatch.delenv(variable := f"{tracker.upper()}_API_KEY")
    assert variable in cli(f"{SEARCH} --{tracker} tickets", exits=2).stderr
    assert not server.requests


def test_a_mistake_is_json_for_scripts(cli):
    assert "Missing option '--data'" in cli("evaluate prompt.txt --json", exits=2)["error"]


def test_options_can_live_in_a_file_and_the_command_line_wins(cli, server, monkeypatch):
    Path("task.toml").write_text(
        'target = "prompt.txt"\ndata = "tickets.csv"\nexpected = "label"\nmodel = "gpt-4o"\n'
        'reflect = "gpt-5"\nsetting = { max_tokens = 9, stop = ["1"] }\n'
        "[evaluate]\nfail-under = 0.9\n[optimize]\nmax-calls = 90\nno-demos = true\n"
    )
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    cli("evaluate --config ../task.toml --model gpt-4o-mini", exits=1)
    sent = server.requests[0].body
    assert (sent["model"], sent["max_tokens"], sent["stop"]) == ("gpt-4o-mini", 9, ["1"])
    assert "90 rollouts" in cli("optimize --config ../task.toml --dry-run").stdout
    both = "--optimizer gepa --optimizer opro --max-calls 200 --dry-run"
    assert "gepa, opro" in cli(f"compare --config ../task.toml {both}").stdout
    Path("typo.toml").write_text("max-cots = 5")
    assert "Did you mean 'max-cost'" in cli("optimize --config typo.toml", exits=2).stderr


def test_a_path_in_the_file_may_start_at_the_home_folder(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    (tmp_path / "task.toml").write_text('data = "~/tickets.csv"')
    assert "40 rows" in cli(f"split --config {tmp_path / 'task.toml'}").stdout


def test_a_mapping_that_raises_on_a_runs_rows_is_one_line(cli):
    Path("app.py").write_text(CHAIN + "def wrong(row): return row['nope']")
    cli(f"optimize app.py:chain {DATA} --max-calls 40 --run-dir run")
    for command in ("evaluate", "distill --prompt none"):
        line = f"{command} app.py:chain {DATA} --run run --to-input app.py:wrong"
        assert "KeyError('nope')" in cli(line, exits=2).stderr


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_help_does_not_import_the_library():
    block = "import sys; sys.modules['textopt_core'] = None; from textopt_cli.main import main; "
    assert "--max-cost" in python(block + "main(['optimize', '--help'])").stdout


@pytest.mark.parametrize(
    ("package", "more", "extra"),
    [("litellm", "", "litellm"), ("autoevals", "--scorer Levenshtein", "braintrust")],
)
def test_a_missing_extra_gives_the_command_that_installs_it(cli, package, more, extra):
    block = f"import sys; sys.modules[{package!r}] = None; from textopt_cli.main import main; "
    ended = python(block + f"main({f'{SEARCH} {more}'.split()})")
    assert ended.returncode == 2
    assert ended.stderr.endswith(f'pip install "textopt[{extra}]"\n')


@pytest.mark.parametrize(("no_color", "is_colored"), [("", True), ("1", False)])
def test_only_we_color_the_terminal(monkeypatch, capsys, no_color, is_colored):
    from textopt_cli.console import CommandResult, Console

    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    Console([]).finish(CommandResult("Gain\n+new \x1b[2J", {}), as_json=False)
    shown = capsys.readouterr().out
    assert ("\x1b[32m+new" in shown) == ("\x1b" in shown) == is_colored
    assert "\x1b[2J" not in shown


def test_an_outcome_is_shown_also_where_the_terminal_lacks_its_letters(cli):
    shown = CliRunner("cp1252").invoke(main, f"split {DATA} --out 道", catch_exceptions=False)
    assert "\\u9053" in shown.stdout


def test_own_splits_are_used(cli):
    cli(f"split {DATA} --test-size 8")
    sets = "--validation splits/validation.jsonl --test splits/test.jsonl"
    result = cli(f"{SEARCH} --data splits/training.jsonl {sets} --optimizer gepa --json")
    assert result["split_sizes"] == {"training": 22, "validation": 10, "test": 8}
    assert textopt.load_run(result["run_dir"]).optimizer == "GepaOptimizer"
