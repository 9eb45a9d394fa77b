"""`--fail-under` passes, and `--out` is written, only on what was measured."""

import re
from pathlib import Path

import pytest

from graph_helpers import calls_each_tool
from textopt_core.testing import ChatServer, Refusal

TASK = "prompt.txt --data tickets.csv --expected label --model gpt-5-mini"


def test_rows_that_the_provider_lost_do_not_pass_the_gate(cli, server):
    Path("tickets.csv").write_text("text,label\namber,yes\nbirch,yes\ncedar,yes\nlost,yes\n")
    server.respond = lambda request: Refusal(503) if "lost" in request.turns[-1][1] else "yes"
    result = cli(f"evaluate {TASK} --fail-under 0.9 --json", exits=3)
    assert (result["score"], result["passed"]) == (0.75, False)
    assert "1 rollout(s) that have no score" in cli(f"evaluate {TASK} --fail-under 0.75").stdout


def test_rows_that_the_metric_skipped_do_not_pass_the_gate(cli):
    Path("skips.py").write_text(
        "def score(row, output):\n    return 0.95 if output == 'billing' else None\n"
    )
    assert (
        cli(f"evaluate {TASK} --metric skips.py:score --fail-under 0.9 --json", exits=1)["score"]
        == 0.95 / 8
    )


def test_the_scores_of_another_endpoint_do_not_pass_the_gate(cli, server):
    line = f"evaluate {TASK} --run-dir kept --fail-under 0.1 --base-url"
    cli(f"{line} {server.base_url}")
    cli(f"{line} {server.base_url}")
    with ChatServer(lambda request: "garbage") as other:
        refusal = cli(f"{line} {other.base_url}", exits=2).stderr
        assert "endpoint" in refusal and "--same-system" in refusal
        cli(f"{line} {other.base_url} --same-system")
    assert (len(server.requests), len(other.requests)) == (40, 0)


def test_an_edited_prompt_is_a_new_candidate_and_no_other_system(cli):
    line = f"evaluate {TASK} --run-dir kept --json"
    assert cli(line)["score"] == 0.125
    Path("prompt.txt").write_text("Send refund tickets to billing.\n")
    assert cli(line)["score"] == 0.25


def test_a_winner_that_the_test_shows_to_be_worse_is_not_written(cli, task):
    lines = [f"{row['text']},unknown" for row in task.rows(32, 100)]
    Path("other.csv").write_text("\n".join(["Text,Label", *lines]))
    options = "--reflect gpt-5 --max-calls 100 --test other.csv --out prompt.txt --force --json"
    result = cli(f"optimize {TASK} {options}")
    assert result["rejected_winner"]["test_gain"]["high"] < 0
    assert Path("prompt.txt").read_text() == "Route the ticket.\n"


MIXED = "text,label\namber,yes\nbirch,no\ncedar,\ndelta,\n"


def test_rows_without_a_reference_are_not_run_and_do_not_move_the_gate(cli, server):
    Path("tickets.csv").write_text(MIXED)
    server.respond = lambda request: "yes"
    for metric in ("", "--scorer Levenshtein"):
        server.requests.clear()
        assert cli(f"evaluate {TASK} {metric} --fail-under 0.6 --json", exits=1)["score"] == 0.5
        assert len(server.requests) == 2


def test_a_judge_grades_the_rows_that_the_other_metrics_skip(cli, server):
    def respond(request):
        grades = re.search(r"GRADES-\w+", request.turns[-1][1])
        return f"{grades[0]}\ntone: 5" if grades else "yes"

    Path("tickets.csv").write_text(MIXED)
    Path("own.py").write_text("def score(row, output):\n    return row['label'] == output\n")
    server.respond = respond
    metrics = "--metric exact --metric own.py:score --judge 'tone: Polite.' --judge-model gpt-5"
    assert cli(f"evaluate {TASK} {metrics} --json")["score"] == pytest.approx((3 + 1 / 3) / 4)
    assert sum("Reference answer" in each.turns[-1][1] for each in server.requests) == 2


def test_a_paused_graph_is_resumed_before_its_tool_calls_are_scored(cli, server):
    Path("guarded.py").write_text(
        "from langchain.agents import create_agent\n"
        "def refund(text: str) -> str:\n    'Refund an order.'\n    return 'Done.'\n"
        "agent = create_agent('openai:gpt-4o', [refund], system_prompt='Help.', "
        "interrupt_before=['tools'])\n"
        "def ask(row):\n    return {'messages': [('user', row['text'])]}\n"
    )
    Path("calls.csv").write_text("text,expected\namber,refund\nbirch,[]\n")
    server.respond = calls_each_tool
    line = "evaluate guarded.py:agent --data calls.csv --to-input guarded.py:ask --metric tools"
    assert "Say how to resume it: --on-interrupt" in cli(f"{line} --fail-under 0", exits=3).stderr
    assert cli(f"{line} --on-interrupt approve --json")["score"] == 0.5
