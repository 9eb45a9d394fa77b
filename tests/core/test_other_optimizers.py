"""What SIMBA, OPRO, MIPRO and random search do beyond the conformance suite."""

import re
import subprocess
import sys
from itertools import count

import pytest

import textopt_core as textopt
from helpers import codes, run
from textopt_core import MiproOptimizer, OproOptimizer, RandomSearchOptimizer, SimbaOptimizer
from textopt_core.testing import KeywordTask

KINDS = SimbaOptimizer, OproOptimizer, MiproOptimizer, RandomSearchOptimizer
TWO_TEXTS = {"system": "Route.", "tone": "Be kind.", "demos": ""}


def sources(result):
    return {record.source for record in result.candidates[1:]}


def test_simba_contrasts_runs_of_one_row_with_the_better_first(task):
    turns = count()

    async def moody(candidate, datum):
        return datum["expected"] if next(turns) % 7 < 3 else "unknown"

    optimizer = SimbaOptimizer(strategies=["append_rule"], max_steps=1)
    run(task, run=moody, optimizer=optimizer, concurrency=1)
    assert task.prompts
    for prompt in task.prompts:
        assert re.findall(r"Score: (\d)", prompt) == ["1", "0"]
        assert len(set(re.findall(r"Ticket #\d+", prompt))) == 1


@pytest.mark.parametrize(
    "reply", ["Be exact.", "```\nRoute {x}.\nBe exact.\n```", "Route {x}. Be exact."]
)
def test_simba_appends_advice_once_to_each_instruction(task, reply):
    seed = {"system": "Route {x}.", "tone": "Route {x}.\n", "demos": ""}

    async def system(candidate, datum):
        return str(candidate)

    optimizer = SimbaOptimizer(strategies=["append_rule"], max_steps=1)
    result = run(
        task, run=system, seed_candidate=seed, reflect=lambda _: reply, optimizer=optimizer
    )
    advised = "Route {x}.\n\nBe exact."
    assert result.candidates[1].texts == {"system": advised, "tone": advised + "\n", "demos": ""}


def test_simba_adds_and_drops_demos_with_no_reflection_model(task):
    async def growing(candidate, datum):
        return len(textopt.parse_demos(candidate["demos"]))

    optimizer = SimbaOptimizer(strategies=["append_demo"], max_demos=3, demo_min_score=0)
    result = run(
        task,
        run=growing,
        score=lambda row, n: n,
        score_range=(0, 9),
        reflect=None,
        optimizer=optimizer,
    )
    blocks = [set(record.texts["demos"].splitlines()) for record in result.candidates]
    assert max(map(len, blocks)) == 3
    inherited = [(blocks[r.parents[0]], blocks[r.id]) for r in result.candidates[1:]]
    assert any(before and before < after for before, after in inherited)
    assert any(len(before) < 3 and before - after for before, after in inherited)


@pytest.mark.parametrize(
    "cap", [{"max_metric_calls": 300}, {"max_metric_calls": None, "max_cost_usd": 0.5}]
)
def test_simba_reserves_the_sweeps_of_its_finalists(task, cap):
    result = run(task, optimizer=SimbaOptimizer(candidates=2), **cap)
    scores = [finalist["score"] for finalist in result.finalists]
    assert len(scores) == 3 and scores == sorted(scores, reverse=True)
    assert result.finalists[0]["candidate"] == result.best_id != 0
    assert max(each["step"] for each in result.finalists) == result.candidates[-1].iteration


@pytest.mark.parametrize("budget", [700, 10**6])
def test_an_interrupt_of_simba_returns_a_step_winner(task, budget):
    async def interrupted(candidate, datum):
        if len(task.rollouts) == 350:
            raise KeyboardInterrupt
        return await task.run(candidate, datum)

    result = run(task, run=interrupted, optimizer=SimbaOptimizer(), max_metric_calls=budget)
    assert result.stop_reason == "interrupted" and result.best_score > result.seed_score
    assert result.finalists[0]["candidate"] == result.best_id


def test_opro_lists_the_best_attempts_in_rising_order_as_whole_numbers(task):
    optimizer = OproOptimizer(proposals_per_round=1, history_size=3, score_scale=1000)
    result = run(task, optimizer=optimizer)
    shown = [int(points) for points in re.findall(r"Score (\d+):", task.prompts[-1])]
    earlier = [step["score"] for step in result.trajectory if step["round"] < len(task.prompts)]
    assert shown == [round(1000 * score) for score in sorted(earlier)[-3:]]
    assert shown[0] < shown[-1]


def test_opro_screens_on_fixed_training_rows_and_sweeps_at_intervals(task):
    optimizer = OproOptimizer(
        scoring_set_size=12, proposals_per_round=2, full_eval_interval=2, max_rounds=3
    )
    result = run(task, optimizer=optimizer)
    assert len({row["text"] for _, row in task.rollouts if row in task.training_set}) == 12
    swept = [record for record in result.candidates[1:] if record.status == "validated"]
    assert 0 < len(swept) <= 2 < len(result.trajectory) - 1
    assert result.stop_reason == "max_rounds"


@pytest.mark.parametrize(
    "optimizer",
    [
        OproOptimizer(proposals_per_round=2, max_reflection_calls=5),
        RandomSearchOptimizer(variants=2, max_reflection_calls=5),
    ],
)
def test_a_round_revises_one_component_in_turn(task, optimizer):
    async def system(candidate, datum):
        return task.answer(candidate["system"] + candidate["tone"], {}, datum["text"])

    result = run(task, run=system, seed_candidate=TWO_TEXTS, optimizer=optimizer)
    assert ["(tone)" in prompt for prompt in task.prompts] == [False, False, True, True, False]
    assert result.stop_reason == "max_reflection_calls"


def test_random_search_sees_no_rows_and_no_scores(task):
    run(task, optimizer=RandomSearchOptimizer())
    assert len(set(task.prompts)) == len(task.prompts) > 1
    assert not any(re.search("Ticket #|score", prompt, re.IGNORECASE) for prompt in task.prompts)


def test_mipro_builds_menus_from_a_summary_tips_options_and_demos(task):
    prompts = []

    async def reflect(prompt):
        prompts.append(prompt)
        return "All about tickets." if len(prompts) == 1 else f"Text {len(prompts)}."

    optimizer = MiproOptimizer(
        instructions_per_component=2,
        tips=["Rhyme.", "Shout."],
        component_options={"system": ["Mine."]},
    )
    result = run(task, reflect=reflect, optimizer=optimizer, concurrency=1)
    written = [f"Route the ticket.\nText {number}." for number in (2, 3)]
    assert result.menu["system"] == ["Route the ticket.", "Mine.", *written]
    assert all("All about tickets." in prompt for prompt in prompts[1:])
    assert sorted("Rhyme." in prompt for prompt in prompts[1:]) == [False, True]
    assert {"labels", "harvest"} <= sources(result) and result.menu["demos"][0] == ""


@pytest.mark.parametrize("multivariate", [True, False])
def test_mipro_finds_the_best_combination_and_sweeps_the_best_average(task, multivariate):
    async def system(candidate, datum):
        return int(candidate["a"]) + int(candidate["b"])

    options = {name: list("1234") for name in "ab"}
    result = run(
        task,
        seed_candidate={"a": "0", "b": "0"},
        demo_components=[],
        run=system,
        score=lambda row, total: total,
        score_range=(0, 9),
        reflect=None,
        optimizer=MiproOptimizer(
            component_options=options, multivariate=multivariate, minibatch_size=4, max_trials=40
        ),
    )
    assert result.best_candidate == {"a": "4", "b": "4"}
    assert result.candidates[result.best_id].details == {
        "choices": {name: result.menu[name].index("4") for name in "ab"}
    }
    first_five = result.observations[:5]
    best = max(first_five, key=lambda each: each["score"])
    assert result.candidates[best["candidate"]].status == "validated"
    swept = sum(each["swept"] for each in result.observations)
    assert swept == sum(record.status == "validated" for record in result.candidates[1:]) <= 9


def test_mipro_says_when_a_given_option_is_unusable(task):
    optimizer = MiproOptimizer(component_options={"system": [" "]}, max_trials=1)
    assert "options_rejected" in codes(run(task, optimizer=optimizer))


def test_optuna_is_imported_on_first_use_and_says_nothing():
    script = (
        "import sys, textopt_core as t; from textopt_core.testing import KeywordTask\n"
        "assert not {'optuna', 'numpy'} & set(sys.modules)\n"
        "t.optimize(**KeywordTask().options(optimizer=t.MiproOptimizer()))\n"
        "import optuna; assert optuna.logging.get_verbosity() == optuna.logging.INFO"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize("kind", KINDS)
def test_defaults_shrink_to_a_tiny_set(kind):
    result = run(KeywordTask(training=2, validation=3), optimizer=kind(), max_metric_calls=24)
    assert any(record.status == "validated" for record in result.candidates[1:])


@pytest.mark.parametrize("kind", KINDS)
def test_each_works_on_a_pipeline_and_with_a_custom_proposer(task, kind):
    async def first(instruction, given, row, demos):
        return given["text"]

    async def second(instruction, text, row, demos):
        return task.answer(instruction, {demo.input: demo.output for demo in demos}, text)

    modules = [
        textopt.Module("read", first, "read_demos"),
        textopt.Module("route", second, "demos"),
    ]
    adapter, replies = textopt.PipelineAdapter(modules, task.score), count()
    adapter.propose = lambda request: f"Send parcel tickets to shipping. {next(replies)}"
    seed = {"read": "Read.", "read_demos": "", "route": "Route.", "demos": ""}
    result = run(
        task,
        adapter=adapter,
        seed_candidate=seed,
        demo_components=None,
        reflect=None,
        optimizer=kind(),
        concurrency=1,
    )
    assert result.test_gain > 0 and result.reflection_calls > 0


@pytest.mark.parametrize(
    ("optimizer", "cause"),
    [
        (SimbaOptimizer(minibatch_size=32, candidates=6), "at least 416"),
        (SimbaOptimizer(minibatch_size=33), "32 training rows"),
        (OproOptimizer(proposals_per_round=25), "at least 416"),
        (OproOptimizer(scoring_set_size=33), "32 training rows"),
        (RandomSearchOptimizer(variants=25), "at least 416"),
        (MiproOptimizer(minibatch_size=17), "16 validation rows"),
        (MiproOptimizer(component_options={"sytem": ["x"]}), "'sytem'"),
        (MiproOptimizer(component_options={"demos": ["x"]}), "JSON"),
        (MiproOptimizer(instructions_per_component=0, demo_sets=0), "nothing"),
    ],
)
def test_explicit_settings_that_do_not_fit_are_refused_before_any_spend(task, optimizer, cause):
    with pytest.raises(textopt.SetupError, match=cause):
        run(task, optimizer=optimizer)
    assert not task.rollouts


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        (SimbaOptimizer, {"strategies": "append_rule"}),
        (SimbaOptimizer, {"strategies": ["appendRule"]}),
        (SimbaOptimizer, {"sampling_temperature": 0}),
        (OproOptimizer, {"score_scale": 0}),
        (MiproOptimizer, {"component_options": {"system": "text"}}),
        (RandomSearchOptimizer, {"variants": 0}),
        (textopt.BootstrapSearchOptimizer, {"stop_at_score": "0.9"}),
        (textopt.BootstrapSearchOptimizer, {"demo_min_score": "0.9"}),
        (textopt.BootstrapSearchOptimizer, {"candidates": None}),
        (textopt.GepaOptimizer, {"max_merges": None}),
        (SimbaOptimizer, {"patience": None}),
        (OproOptimizer, {"full_eval_interval": None}),
        (MiproOptimizer, {"max_demos": None}),
    ],
)
def test_bad_settings_are_named(kind, setting):
    with pytest.raises(textopt.SetupError, match=next(iter(setting))):
        kind(**setting)


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_reflection_model_is_refused(task, kind):
    with pytest.raises(textopt.SetupError, match="reflect="):
        run(task, reflect=None, optimizer=kind())


def test_a_run_that_validated_nothing_new_says_so(task):
    @textopt.calls_model()
    async def dear(prompt):
        textopt.record_usage("teacher", cost_usd=1)
        return "Route the ticket. Be brief."

    optimizer = RandomSearchOptimizer(variants=1)
    result = run(task, reflect=dear, optimizer=optimizer, max_cost_usd=0.5)
    assert "nothing_validated" in codes(result)


@pytest.mark.parametrize(
    ("kind", "cap", "low", "high"),
    [
        (textopt.GepaOptimizer, "max_iterations", 1, 3),
        (textopt.GepaOptimizer, "max_reflection_calls", 1, None),
        (SimbaOptimizer, "max_steps", 1, 3),
        (OproOptimizer, "max_rounds", 1, 2),
        (RandomSearchOptimizer, "max_reflection_calls", 2, 6),
        (MiproOptimizer, "max_trials", 2, 12),
        (textopt.BootstrapSearchOptimizer, "stop_at_score", 0.1, 0.5),
    ],
)
def test_a_resume_may_raise_an_optimizers_own_cap_and_pays_nothing_twice(
    task, kind, cap, low, high
):
    first = run(task, optimizer=kind(**{cap: low}), run_dir="run")
    second = run(task, optimizer=kind(**{cap: high}), run_dir="run")
    assert first.stop_reason == cap and second.metric_calls > first.metric_calls
    assert second.best_score >= first.best_score
    assert len(task.rollouts) == second.metric_calls + second.test_metric_calls
    assert len(task.prompts) == second.reflection_calls


def test_any_other_setting_is_another_task(task):
    run(task, optimizer=SimbaOptimizer(max_steps=1), run_dir="run")
    with pytest.raises(textopt.SetupError, match="What changed: optimizer"):
        run(task, optimizer=SimbaOptimizer(max_steps=1, max_demos=2), run_dir="run")
