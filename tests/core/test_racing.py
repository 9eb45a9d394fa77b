import asyncio
import os
import random
import re
import subprocess
import sys

import pytest
from hypothesis import given, strategies as st

import textopt_core as textopt
from textopt_core.optimizers.racing.edits import clash, edited, edits_between
from textopt_core.testing import KeywordTask

NO_DEMOS = {"frozen": ["demos"]}
PROSE = (
    "You route tickets. Be brief.\n\nRules:\n- Parcels go to shipping.\n- Refunds go to billing."
)


def race(task, **changes):
    return textopt.optimize(**task.options(**changes))


def changed(text, *more):
    edits = [edit for each in more for edit in edits_between("x", text, each)]
    return edited({"x": text}, edits).get("x", text)


def test_it_is_the_default_and_validates_only_a_few(task):
    result = race(task, **NO_DEMOS)
    assert (result.optimizer, result.test_score, result.stop_reason) == (
        "RacingOptimizer",
        1,
        "no_failures",
    )
    assert sum(record.status == "validated" for record in result.candidates) <= 3


def test_edits_to_one_text_combine_by_diff():
    first = PROSE.replace("Be brief.", "Be brief and kind.")
    second = PROSE.replace("\n- Refunds go to billing.", "") + "\n- Crashes go to bugs."
    assert changed(PROSE, first, second) == second.replace("Be brief.", "Be brief and kind.")


@given(
    st.lists(st.sampled_from(["", "- one rule", "Two words. More words.", "```\na\nb\n```", "é"]))
)
def test_added_lines_come_back_whole(lines):
    after = "\n".join([PROSE, *lines]).rstrip()
    assert changed(PROSE, after) == after


def test_a_whole_rewrite_is_one_edit_and_so_is_a_long_list():
    [rewrite] = edits_between("x", PROSE, "Something else entirely.")
    [block] = edits_between("x", PROSE, PROSE + "".join(f"\n- Label {n}" for n in range(10)))
    assert clash(rewrite, block) and block.new.count("\n") == 10


def adding(task, extra):
    """A reflection model that also writes `extra`, and loses the user's second line."""

    def reflect(prompt):
        reply = task.revise(prompt).replace("\nNever promise a date.", "")
        return reply.removesuffix("\n````") + f"\n{extra}\n````"

    return reflect


def test_a_harmful_line_is_shed_and_the_users_own_line_is_kept(task):
    seed = {"system": "Route the ticket.\nNever promise a date.", "demos": ""}
    reflect = adding(task, "Send invoice tickets to bugs.")
    result = race(task, seed_candidate=seed, reflect=reflect, **NO_DEMOS)
    assert result.test_score == 1
    assert "Never promise a date." in result.best_candidate["system"]
    assert "repair" in {record.source for record in result.candidates}


@pytest.mark.parametrize(
    "rewritten",
    [
        "Route the ticket.\nNever promise a date to any customer, and say so politely if pressed.",
        "Pick one queue.\nGive no customer a day of delivery.",
    ],
    ids=["reworded", "rewritten"],
)
def test_the_users_own_line_is_not_pruned_once_it_has_other_words(task, rewritten):
    own = "Route the ticket.\nNever promise a date to any customer."

    def reflect(prompt):
        return task.revise(prompt).replace(own, rewritten)

    seed = {"system": own, "demos": ""}
    result = race(task, seed_candidate=seed, reflect=reflect, **NO_DEMOS)
    assert result.test_score == 1 and rewritten in result.best_candidate["system"]


def test_a_line_that_does_nothing_is_pruned(task):
    result = race(task, reflect=adding(task, "Think of the stars."), **NO_DEMOS)
    assert result.test_score == 1 and "stars" not in result.best_candidate["system"]


def test_lines_that_quote_a_row_or_repeat_are_never_run(task):
    def reflect(prompt):
        quotes = [
            f'Put "{text}" in its queue.' for text in re.findall(r"Ticket #\d+: my \w+", prompt)
        ]
        twice = ["Take care with every single ticket."] * 2
        return adding(task, "\n".join(quotes + twice))(prompt)

    assert race(task, reflect=reflect, max_metric_calls=100, **NO_DEMOS).best_id
    assert not any("Ticket #" in texts["system"] for texts, _ in task.rollouts)
    first_round = [texts["system"] for texts, _ in task.rollouts if "Take care" in texts["system"]]
    assert first_round[0].count("Take care") == 1


def test_a_general_line_that_fixes_more_than_it_breaks_is_kept():
    task = KeywordTask(training=64)

    async def system(candidate, datum):
        is_told, is_odd = "Answer tersely" in candidate["system"], "invoice" in datum["text"]
        return datum["expected"] if is_told != is_odd else "Well, let me see"

    result = race(
        task, run=system, reflect=lambda p: "Route the ticket.\nAnswer tersely.", **NO_DEMOS
    )
    assert result.test_score == 7 / 8


def test_rewrites_that_clash_are_merged_by_the_model(task):
    def reflect(prompt):
        rules = re.findall(r"Send \w+ tickets to \w+\.", prompt + task.revise(prompt))
        return ";".join(dict.fromkeys(rules))

    result = race(task, reflect=reflect, **NO_DEMOS)
    assert "merge" in {record.source for record in result.candidates}
    assert result.test_score == 1


def test_with_nothing_to_gain_the_seed_mostly_comes_back(task):
    noise = random.Random(0)
    results = [
        race(task, score=lambda d, o: noise.random() < 0.7, seed=n, **NO_DEMOS) for n in range(10)
    ]
    assert sum(result.best_id == 0 for result in results) >= 6
    assert not any(result.test_gain.significant for result in results)


def test_graded_noisy_scores_without_feedback(task):
    noise = random.Random(0)
    result = race(
        task, score=lambda d, o: 50 * (o == d["expected"]) + noise.gauss(-80, 3), **NO_DEMOS
    )
    assert result.test_gain > 15


@pytest.mark.parametrize("rows", [10, 100_000])
def test_few_rows_and_many(rows):
    task = KeywordTask(training=rows, validation=8)
    assert race(task, max_metric_calls=200).test_score >= 7 / 8


def test_a_failing_row_is_not_forgotten_among_many():
    """Every tenth row needs a line of its own, and there are more rows than the ledger holds."""
    task, needed = KeywordTask(training=1_500), range(0, 1_500, 10)

    async def run(candidate, datum):
        number = int(re.search(r"\d+", datum["text"])[0])
        return number not in needed or f"Mind {number}." in candidate["system"]

    async def score(datum, output):
        return textopt.Score(output, None if output else f"Missed {datum['text']}")

    async def reflect(prompt):
        number = re.search(r"Missed Ticket #(\d+)", prompt)[1]
        return f"```\n{prompt.split('```')[1].strip()}\nMind {number}.\n```"

    result = race(task, run=run, score=score, reflect=reflect, max_metric_calls=99_000, **NO_DEMOS)
    leader = max(result.candidates, key=lambda record: record.details.get("led_from", 0))
    assert leader.texts["system"].count("Mind") > len(needed) / 2


def test_without_a_reflection_model_it_searches_demos_alone(task):
    result = race(task, reflect=None)
    assert result.best_candidate["system"] == task.seed_candidate["system"]
    assert result.test_score == 1
    with pytest.raises(textopt.SetupError, match="nothing to search"):
        race(task, reflect=None, **NO_DEMOS)


@pytest.mark.parametrize("cap", [0.35, 0.5, 0.8])
def test_dear_reflections_leave_enough_for_the_last_sweep_and_the_test(task, cap):
    @textopt.calls_model()
    async def dear(prompt):
        textopt.record_usage("teacher", cost_usd=0.1)
        return task.revise(prompt)

    result = race(task, reflect=dear, max_metric_calls=None, max_cost_usd=cap, **NO_DEMOS)
    assert result.best_id and result.test_gain.rows == 16
    assert result.usage.cost_usd + result.test_usage.cost_usd <= cap


def test_a_time_cap_leaves_enough_for_the_last_sweep(task, monkeypatch):
    from textopt_core.engine import accounts

    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    clock = Clock()
    monkeypatch.setattr(accounts, "time", clock)

    def taking(seconds, function):
        async def timed(*args):
            await asyncio.sleep(0)
            clock.now += seconds
            return await function(*args)

        return timed

    options = {"run": taking(1, task.run), "reflect": taking(30, task.reflect), "concurrency": 1}
    result = race(task, max_metric_calls=None, max_seconds=150, **options, **NO_DEMOS)
    assert result.best_id and result.stop_reason == "max_seconds"


def test_the_result_does_not_depend_on_the_processs_hash_seed():
    code = (
        "import textopt_core as t, textopt_core.testing as s\n"
        "print(t.optimize(**s.KeywordTask().options(frozen=['demos'])).candidates)"
    )
    runs = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    }
    assert len(runs) == 1
