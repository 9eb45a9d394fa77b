import asyncio
import threading

import pytest

import textopt_core as textopt
from helpers import codes, run
from textopt_core.testing import KeywordTask
from virtual_time import optimize_in_virtual_time


def test_a_budget_under_two_sweeps_is_refused_with_the_least():
    task = KeywordTask(validation=500)
    with pytest.raises(textopt.SetupError, match="at least 1002"):
        run(task, max_metric_calls=600)
    assert not task.rollouts


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"max_metric_calls": None}, "Give a budget"),
        ({"max_metric_calls": 0}, "cannot pay for one proposal"),
        ({"max_metric_calls": 1.5}, "max_metric_calls must be a whole number"),
        ({"max_cost_usd": float("nan")}, "max_cost_usd must be a number"),
        ({"concurrency": 0}, "concurrency must be"),
        ({"validation_set": []}, "validation_set is empty"),
        ({"validation_set": "reuse"}, "list of rows"),
        ({"training_set": [{"text": object()}]}, r"training_set\[0\].*instance_id="),
        ({"seed_candidate": {"system": 3}}, "must be text"),
        ({"frozen": ["sytem"]}, "no component 'sytem'. Did you mean 'system'"),
        ({"frozen": "system"}, "takes a list"),
        ({"frozen": ["system", "demos"]}, "nothing to optimize"),
        ({"reflect": None}, "needs a reflection model"),
        ({"reflect": "gpt-5"}, "A text model is"),
        ({"optimizer": textopt.GepaOptimizer}, "must be an instance"),
        ({"optimizer": textopt.GepaOptimizer(minibatch_size=99)}, "more than the 32 training"),
        ({"score_range": (1, 0)}, "lowest, highest"),
        ({"score_range": 5}, "lowest, highest"),
        ({"score_range": ("0", "1")}, "lowest, highest"),
        ({"reporter_timeout": None}, "reporter_timeout must be a number"),
        ({"concurrency": None}, "concurrency must be a whole number, not None"),
        ({"guidance": ["Be brief."]}, "guidance must be text"),
        ({"prompt_builder": "Improve {text}"}, "prompt_builder must be a function"),
        ({"gold_output": "answer"}, "gold_output must be a function"),
        ({"group_by": ["text"]}, "group_by must be text or a function"),
        ({"prices": None}, "prices must be"),
        ({"frozen": None}, "frozen must be"),
        ({"score": lambda output: 1}, r"called as score\(datum, output\)"),
        ({"seed_candidate": {"system": "x", "demos": "Q: a"}}, "Demo component 'demos': Line 1"),
    ],
)
def test_bad_options_are_refused_before_any_spend_or_file(task, option, message, tmp_path):
    with pytest.raises(textopt.SetupError, match=message):
        run(task, run_dir=tmp_path / "run", **option)
    assert not task.rollouts
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("which", ["run", "reflect"])
def test_a_dollar_cap_is_refused_for_a_function_that_reports_nothing(task, which):
    with pytest.raises(textopt.SetupError, match=r"cannot be enforced.*record_usage"):
        run(task, max_cost_usd=1, **{which: lambda *args: "text"})
    assert not task.rollouts


def test_other_caps_do_not_excuse_a_dollar_cap_and_one_refusal_names_all_that_is_missing(task):
    bare = {"run": lambda candidate, datum: "billing", "reflect": lambda prompt: "Text."}
    with pytest.raises(textopt.SetupError, match="the system and the reflection model"):
        run(task, max_metric_calls=300, max_cost_usd=5.0, max_seconds=600, **bare)


def test_a_dollar_cap_is_refused_for_a_proposer_that_reports_nothing(task):
    adapter = textopt.FunctionAdapter(task.run, task.score)
    adapter.propose = lambda request: "Text."
    with pytest.raises(textopt.SetupError, match="price of the adapter's propose is unknown"):
        run(task, adapter=adapter, max_cost_usd=1)


@pytest.mark.parametrize(("which", "most"), [("run", 32 + 16), ("reflect", 1)])
def test_a_declared_model_whose_usage_is_never_recorded_ends_a_capped_run(task, which, most):
    calls = []

    @textopt.calls_model("paid")
    async def forgetful(*args):
        calls.append(args)
        return f"Try {len(calls)}."

    options = {which: forgetful, "prices": {"paid": textopt.Price(1, 1)}}
    with pytest.raises(textopt.RunError, match=r"'paid' reports no usage.*record_usage"):
        run(task, max_cost_usd=5, **options)
    assert len(calls) <= most
    assert run(task, max_metric_calls=60, **options).seed_score is not None


def test_a_run_that_is_capped_by_dollars_alone_ends_though_its_models_are_free(task):
    texts = (f"Try {number}." for number in range(300))

    @textopt.calls_model("local")
    async def free(*args):
        textopt.record_usage("local", 10, 10)
        return next(texts) if len(args) == 1 else "billing"

    caps = {"max_metric_calls": None, "max_cost_usd": 5, "prices": {"local": textopt.Price(0, 0)}}
    assert run(task, run=free, reflect=free, **caps).stop_reason == "nothing_charged"


def test_an_unknown_price_is_refused_until_it_is_given(task):
    @textopt.calls_model("homemade")
    async def system(candidate, datum):
        textopt.record_usage("homemade", 1000, 500)
        return candidate["system"]

    with pytest.raises(textopt.SetupError, match=r"'homemade'.*textopt.Price"):
        run(task, run=system, max_cost_usd=1)
    assert run(task, run=system).usage.cost_usd is None
    result = run(task, run=system, max_cost_usd=9, prices={"homemade": textopt.Price(2, 4)})
    assert result.test_usage == textopt.Usage(16, 16_000, 8_000, 16 * 0.004)


def test_an_unpriced_model_met_on_the_way_ends_a_capped_run(task, tmp_path):
    @textopt.calls_model()
    async def system(candidate, datum):
        textopt.record_usage("surprise", 10, 10)

    with pytest.raises(textopt.RunError, match="'surprise'") as caught:
        run(task, run=system, max_cost_usd=1, concurrency=1, run_dir=tmp_path)
    assert caught.value.result.metric_calls == 1
    prices = {"surprise": textopt.Price(1, 1)}
    resumed = run(task, run=system, max_cost_usd=1, prices=prices, run_dir=tmp_path)
    assert "leaves out 1 earlier model call" in str(resumed)


def test_the_judge_counts_towards_the_dollar_cap(task):
    async def judge(datum, output):
        textopt.record_usage("judge", cost_usd=0.01)
        return await task.score(datum, output)

    result = run(task, score=judge, max_cost_usd=1, concurrency=1)
    assert result.stop_reason == "max_cost_usd"
    assert result.test_usage.cost_usd == pytest.approx(result.test_metric_calls * 0.011)
    assert result.usage.cost_usd + result.test_usage.cost_usd <= 1.011


def test_dollars_that_run_out_in_the_seeds_sweep_give_no_score(task):
    result = run(task, max_cost_usd=0.005, concurrency=1)
    assert (result.seed_score, result.stop_reason) == (None, "max_cost_usd")
    assert "seed_not_validated" in codes(result)


def test_the_time_cap_ends_the_search_but_not_the_test_and_counts_afresh(task, tmp_path):
    async def slow(candidate, datum):
        await asyncio.sleep(0.01)
        return await task.run(candidate, datum)

    options = task.options(run=slow, max_seconds=0.7, concurrency=1, run_dir=tmp_path)
    options["optimizer"] = textopt.GepaOptimizer()
    first, _ = optimize_in_virtual_time(**options)
    assert (first.stop_reason, first.test_gain.rows) == ("max_seconds", 16)
    assert optimize_in_virtual_time(**options)[0].metric_calls > first.metric_calls


def test_sync_functions_really_run_at_the_given_concurrency():
    task, together = KeywordTask(validation=24), threading.Barrier(24, timeout=20)
    in_flight, peak = set(), []

    def system(candidate, datum):
        in_flight.add(threading.get_ident())
        if datum in task.validation_set and candidate == task.seed_candidate:
            together.wait()
        peak.append(len(in_flight))
        in_flight.discard(threading.get_ident())
        return task.answer(candidate["system"], {}, datum["text"])

    assert run(task, run=system, concurrency=24).seed_score == 3 / 24
    assert max(peak) == 24


@pytest.mark.parametrize("limit", [{"requests_per_minute": 6000}, {"tokens_per_minute": 630_000}])
def test_rate_limits_space_the_calls(task, limit):
    starts = []

    async def system(candidate, datum):
        starts.append(asyncio.get_running_loop().time())
        return await task.run(candidate, datum)

    optimize_in_virtual_time(**task.options(run=system, max_metric_calls=40, **limit))
    assert starts[15] - starts[0] >= 15 * 0.01 * 0.95


@pytest.mark.parametrize("stalls", ["run", "reflect"])
def test_one_stall_does_not_keep_every_resume_from_going_on(task, tmp_path, stalls):
    waits = [55]

    async def stalling(*args):
        await asyncio.sleep(waits.pop() if waits else 0.1)
        return await getattr(task, stalls)(*args)

    options = task.options(max_seconds=60, run_dir=tmp_path, **{stalls: stalling})
    options["frozen"] = ["demos"]
    first, second = (optimize_in_virtual_time(**options)[0] for _ in range(2))
    assert first.stop_reason == "max_seconds" and second.best_score > first.best_score
