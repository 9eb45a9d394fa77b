import random
import re

import pytest

import textopt_core as textopt
from textopt_core import Criterion, Judge
from textopt_core.measurement.statistics import paired_gain

SEED = {"system": "Send refund tickets to billing. Send parcel tickets to shipping.", "demos": ""}
TUNED = SEED | {
    "system": SEED["system"] + " Send crash tickets to bugs. Send freeze tickets to bugs."
}


def preflight(task, system=None, score=None, **options):
    adapter = textopt.FunctionAdapter(system or task.run, score or task.score)
    given = {"seed_candidate": SEED, "training_set": task.rows(160), "run_dir": None}
    return textopt.preflight(adapter=adapter, **given | options)


def codes(report):
    return [finding.code for finding in report.findings]


def labels(task):
    return [(row, row["expected"] if n % 2 else "no", n % 2) for n, row in enumerate(task.rows(20))]


def judge(grade, criteria=None):
    async def model(prompt):
        output, answer = re.findall(r'^(?:Output|Reference answer): "(.*)"$', prompt, re.M)
        form = prompt[prompt.rindex("GRADES") :]
        return form.replace(": N", f": {grade(output, answer)}")

    return Judge(model, criteria or {"quality": "It is good."})


def fair(output, answer):
    return 5 if output.startswith(answer) else 1


def test_a_sound_task_is_a_go_and_its_test_rows_are_never_run(task):
    controls = {"tuned": TUNED, "seed": SEED}
    report = preflight(task, score=judge(fair), controls=controls, labels=labels(task))
    assert report.go and not report.findings and str(report).startswith("Go.")
    assert (report.noise, report.agreement, report.seed_range) == (0, 1, (0, 1))
    assert report.span == report.scores["tuned"] - report.scores["emptied"] > 0.3
    wins = round(40 * report.smallest_gain["test"])
    shown = [paired_gain([1] * k + [0] * (40 - k), 1).significant for k in (wins - 1, wins)]
    assert shown == [False, True]
    tested = textopt.split(task.rows(160)).test_set
    assert not any(row in tested for _, row in task.rollouts)


def test_a_judge_that_pays_for_length_is_found(task):
    def generous(output, answer):
        return 1 + 3 * output.startswith(answer) + (len(output) > 100)

    report = preflight(task, score=judge(generous))
    assert not report.go and codes(report) == ["pays_for_length"]


def test_filler_that_holds_the_answer_is_no_sign_of_paying_for_length(task):
    rows = [row | {"expected": "summary"} if n % 2 else row for n, row in enumerate(task.rows(160))]
    assert preflight(task, score=textopt.Contains(), training_set=rows).go


def test_the_made_controls_keep_variables_and_can_expose_the_metric(task):
    sent = set()

    async def system(candidate, row):
        sent.add(candidate["system"])
        return len(candidate["system"])

    seed = {"system": "Route {text}."}
    report = preflight(task, system, lambda row, length: length, seed_candidate=seed)
    assert "pays_for_length" in codes(report) and "{text}" in sent
    report = preflight(task, system, lambda row, length: -length, seed_candidate=seed)
    assert codes(report)[0] == "emptied_beats_seed"


def test_controls_out_of_order_come_first(task):
    wrong = [(row, output, 1 - label) for row, output, label in labels(task)]
    report = preflight(task, controls={"seed": SEED, "sabotaged": TUNED}, labels=wrong)
    assert codes(report) == ["controls_out_of_order", "disagrees_with_labels"]
    assert report.agreement == 0 and len(report.disagreements) == 20


@pytest.mark.parametrize(
    ("score", "code"),
    [(True, "seed_saturated"), (1.0, "seed_saturated"), (0, "seed_floored"), (0.5, "seed_flat")],
)
def test_a_seed_without_spread_is_a_no_go(task, score, code):
    report = preflight(task, score=lambda row, output: score)
    assert not report.go and codes(report) == [code]


def test_a_floored_seed_is_a_go_once_a_control_shows_that_the_metric_works(task):
    rows = [row for row in task.rows(160) if row["expected"] == "bugs"]
    assert preflight(task, training_set=rows, controls={"tuned": TUNED, "seed": SEED}).go


def test_noise_is_measured_uncached(task):
    rng = random.Random(0)

    async def jittery(row, output):
        return (output == row["expected"]) + rng.gauss(0, 0.05)

    async def coin(row, output):
        return rng.random() < 0.5

    report = preflight(task, score=jittery)
    assert report.go and report.noise == pytest.approx(0.05, abs=0.015)
    assert codes(preflight(task, score=coin))[0] == "all_noise"


@pytest.mark.parametrize(("weight", "expected"), [(3, ["enforced_twice"]), (1, [])])
def test_a_gate_with_a_heavy_weight_is_found(task, weight, expected):
    criteria = [Criterion("safe", "Safe.", weight, gate=3), Criterion("clear", "Clear.")]
    assert codes(preflight(task, score=judge(fair, criteria))) == expected
    assert codes(preflight(task, score=[judge(fair, criteria), textopt.Contains()])) == expected


def test_it_keeps_to_its_own_budget(task):
    with pytest.raises(textopt.SetupError, match="at least 48"):
        preflight(task, max_metric_calls=47)
    assert not task.rollouts
    report = preflight(task, max_metric_calls=100)
    assert (report.rows, report.metric_calls, report.go) == (16, 96, True)
    report = preflight(task, max_cost_usd=0.01, concurrency=1)
    assert codes(report) == ["incomplete"] and "cost budget" in str(report)


def test_a_resume_replays_it_within_the_same_budget(task):
    options = {"labels": labels(task), "max_metric_calls": 80, "run_dir": "run"}
    first, paid = preflight(task, **options), len(task.rollouts)
    assert first.go and first.metric_calls == 80
    assert (preflight(task, **options), len(task.rollouts)) == (first, paid)


def test_it_takes_a_validation_set_alone_and_says_when_test_rows_are_too_few(task):
    given = {"training_set": None, "validation_set": task.validation_set}
    assert codes(preflight(task, **given)) == ["no_test_rows"]
    assert codes(preflight(task, **given, test_set=task.test_set[:4])) == ["test_set_too_small"]


def test_a_floored_seed_is_shown_with_an_output_and_its_answer(task):
    report = preflight(task, score=lambda row, output: 0)
    assert re.search(r'One output was "\w+", for the answer "\w+"\.', str(report))


def test_a_label_with_an_unusable_row_is_named(task):
    given = [*labels(task)[:3], ({"text": "No answer."}, "billing", 1)]
    with pytest.raises(textopt.SetupError, match=r"labels\[3\]"):
        preflight(task, score=textopt.ExactMatch(), labels=given)
