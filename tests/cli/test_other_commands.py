import json
import re
from pathlib import Path

from textopt_cli.data import load_rows
from textopt_core.testing import Refusal
from textopt_core.testing.server import keyword_models

DATA = "--data tickets.csv --expected label"
TASK = f"prompt.txt {DATA} --model gpt-5-mini"


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_evaluate_gates_a_build_and_leaves_out_rows_without_an_answer(cli):
    with Path("tickets.csv").open("a") as file:
        file.write("\nTicket #77: my invoice;")
    passed = cli(f"evaluate {TASK} --fail-under 0.125 --out rows.jsonl --json")
    assert (passed["score"], passed["rows"]) == (0.125, 40) and "line 42" in passed["notes"][0]
    assert sum(each["score"] for each in lines_of("rows.jsonl")) == 5
    assert "Failed: 0.125 is under 0.2" in cli(f"evaluate {TASK} --fail-under 0.2", exits=1).stdout


def test_failing_on_the_hard_rows_does_not_pass_the_gate(cli, server):
    server.respond = lambda request: (
        "billing" if "invoice" in request.turns[-1][1] else Refusal(400)
    )
    cli(f"evaluate {TASK} --fail-under 0.5", exits=1)


def test_an_evaluation_that_was_cut_short_does_not_pass(cli):
    line = f"evaluate {TASK} --fail-under 0 --max-cost 0.0002 --concurrency 1 --json"
    result = cli(line, exits=3)
    assert "--run-dir" in result["resume"] and "a higher --max-cost" in result["notes"][0]


def test_a_judge_and_a_function_are_averaged(cli, server):
    def respond(request):
        if request.body["model"] == "gpt-5":
            return "Fine.\n" + "\n".join(request.turns[0][1].splitlines()[-2:]).replace(
                ": N", ": 5"
            )
        return keyword_models(request)

    server.respond = respond
    Path("mine.py").write_text("def score(row, output):\n    return 0.5\n")
    result = cli(
        "evaluate prompt.txt --data tickets.csv --input text --model gpt-5-mini --json "
        "--judge 'tone: It is polite.' --judge-model gpt-5 --metric mine.py:score"
    )
    assert result["score"] == 0.75


def test_the_users_names_are_not_mistaken_for_options(cli):
    Path("mine.py").write_text(
        "from textopt_core import Score\n"
        "def score(row, output): return Score(1, objectives={'max_length': 0.5})"
    )
    assert " max_length 0.500" in cli(f"evaluate {TASK} --metric mine.py:score").stdout


def test_an_autoevals_judge_goes_to_the_named_model(cli, server):
    grade = {"name": "select_choice", "arguments": '{"reasons": "Same.", "choice": "C"}'}
    call = {"tool_calls": [{"id": "1", "type": "function", "function": grade}]}
    server.respond = lambda request: call if request.body["model"] == "grader" else "billing"
    judge = f"--judge-model grader --judge-base-url {server.base_url}"
    assert cli(f"evaluate {TASK} --scorer Factuality {judge} --json")["score"] == 1


def test_several_inputs_are_labelled_and_other_columns_stay_home(cli, server):
    Path("a.csv").write_text("Email,Subject Line,Body,Label\na@b.c,Hi,{x},billing")
    cli(f"evaluate {TASK} --data a.csv --input 'Subject Line' --input body")
    asked = "subject_line: Hi\n\nbody: {x}"
    assert server.requests[0].turns == [("system", "Route the ticket."), ("user", asked)]


def test_preflight_says_go_or_no_go(cli):
    labels = "text,label,output,score\na,bugs,bugs,1\na,bugs,billing,0"
    Path("labels.csv").write_text(labels)
    report = cli(f"preflight {TASK} --labels labels.csv --repeats 2 --json")
    assert report["go"] and report["agreement"] == 1
    Path("flat.py").write_text("def score(row, output):\n    return 0\n")
    assert "No-go" in cli(f"preflight {TASK} --metric flat.py:score --repeats 2", exits=1).stdout


def test_split_writes_every_row_once_and_overwrites_nothing(cli):
    cli(f"split {DATA}")
    written = [row for path in Path("splits").iterdir() for row in load_rows(path)]
    assert sorted(map(str, written)) == sorted(map(str, load_rows("tickets.csv")))
    assert "--force" in cli(f"split {DATA} --seed 1", exits=2).stderr
    cli(f"split {DATA} --test-size 0 --force")
    assert not Path("splits/test.jsonl").exists()


def test_compare_ranks_optimizers_and_resumes_for_free(cli, server):
    line = f"compare {TASK} --optimizer racing --optimizer gepa --reflect gpt-5 --seeds 2"
    result = cli(f"{line} --max-calls 50 --run-dir runs --json")
    assert {each["entrant"] for each in result["summaries"]} == {"racing", "gepa"}
    server.requests.clear()
    assert (
        f"Highest mean: {result['winner']}" in cli(f"{line} --max-calls 50 --run-dir runs").stdout
    )
    assert not server.requests


def test_compared_runs_overrun_their_shared_dollars_only_by_the_calls_in_flight(cli, server):
    line = f"compare {TASK} --optimizer racing --optimizer gepa --reflect gpt-5 --concurrency 1"
    stopped = cli(f"{line} --price gpt-5-mini=100,0 --max-cost 0.03 --json", exits=3)
    assert len(server.requests) <= 4  # at a cent each
    assert "--max-cost" in stopped["error"]


def test_a_stored_run_is_reported_uploaded_evaluated_and_distilled(cli, smith, brain):
    run = cli(f"optimize {TASK} --reflect gpt-5 --max-calls 90 --run-dir run --json")

    assert cli("report run --out page.html").stdout == "page.html\n"
    assert "<html" in Path("page.html").read_text()
    cli("report run --out prompt.txt", exits=2)

    sent = cli("upload run --langsmith tickets --braintrust tickets --json")["rows"]
    assert sent["LangSmith"] == sent["Braintrust"] >= 30
    assert len(smith.experiments()) == len(brain.experiments()) >= 3

    scored = cli(f"evaluate {TASK} --run run --json")
    assert scored["candidates"]["winner"]["gain"]["value"] > 0
    assert scored["notes"][0].startswith("30 rows are not the run's test rows")

    kept = cli(f"distill {TASK} --run run --task 'Route it.' --json")
    assert kept["attempted"] == run["split_sizes"]["training"]
    examples = lines_of("train.jsonl")
    assert len(examples) == kept["kept"] > 0
    system, question, _ = (each["content"] for each in examples[0]["messages"])
    assert system == "Route it." and re.fullmatch(r"Ticket #\d+: my \w+", question)
