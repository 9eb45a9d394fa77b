import random
from types import SimpleNamespace

import pytest
from scipy import stats

import textopt_core as textopt
from helpers import codes, run
from textopt_core.measurement.statistics import holm, sign_flip_p
from textopt_core.testing import KeywordTask


def scoring(*scores, **fields):
    return lambda seed: SimpleNamespace(test_score=scores[seed], **fields)


def test_the_sign_flip_test_agrees_with_scipy():
    rng = random.Random(0)
    differences = [round(rng.gauss(0.3, 1), 1) for _ in range(10)]
    expected = stats.permutation_test(
        [differences], sum, permutation_type="samples", alternative="greater", vectorized=False
    )
    assert sign_flip_p(differences) == pytest.approx(expected.pvalue)
    assert sign_flip_p([1] * 20 + [-1] * 10) == pytest.approx(
        stats.binom.sf(19, 30, 0.5), abs=0.003
    )
    assert sign_flip_p([0, 0]) == 1


def test_holm_steps_down_and_never_falls():
    assert holm({"a": 0.04, "b": 0.01, "c": 0.03}) == pytest.approx(
        {"b": 0.03, "c": 0.06, "a": 0.06}
    )


def test_entrants_are_ranked_with_adjusted_p_values():
    comparison = textopt.compare(
        {
            "low": scoring(0.1, 0.2, 0.1, 0.2, 0.1, 0.2),
            "high": scoring(0.9, 0.8, 0.9, 0.7, 0.9, 0.6),
            "lucky": scoring(1.0, 0.7, 0.8, 0.6, 0.8, 0.5),
            "shadow": scoring(0.7, 0.6, 0.7, 0.5, 0.7, 0.4),
        },
        range(6),
    )
    assert comparison.winner == "high" and len(comparison.runs) == 24
    p_values = {each.entrant: each.p_value_vs_winner for each in comparison.summaries}
    assert p_values == {"high": None, "lucky": 14 / 64, "shadow": None, "low": 2 * 2 / 64}
    low = comparison.summaries[-1]
    assert (low.min, low.max, low.distinct_scores) == (0.1, 0.2, 2)
    assert low.sd == pytest.approx(0.0548, abs=1e-4)


@pytest.mark.parametrize("concurrency", [1, 3])
def test_real_runs_are_tabled_and_unequal_budgets_pointed_out(concurrency):
    async def poor(seed):
        options = KeywordTask().options(optimizer=textopt.GepaOptimizer(), max_metric_calls=40)
        return await textopt.aoptimize(**options, seed=seed)

    entrants = {"poor | async": poor, "rich": lambda seed: run(KeywordTask(), seed=seed)}
    comparison = textopt.compare(entrants, [3, 4], concurrency=concurrency)
    rich = [run(KeywordTask(), seed=seed) for seed in (3, 4)]
    assert [each.result for each in comparison.runs if each.entrant == "rich"] == rich
    assert comparison.summaries[0].cost_usd == pytest.approx(
        sum(r.usage.cost_usd for r in rich) / 2
    )
    assert codes(comparison) == ["unequal_budgets"]
    lines = str(comparison).split("\n")
    assert lines[2].startswith("| rich ") and lines[3].startswith(r"| poor \| async |")


def test_any_object_with_a_test_score_can_enter():
    teacher = SimpleNamespace(test_score=0.9, metric_calls=50, usage=textopt.Usage(cost_usd=2.0))
    comparison = textopt.compare({"teacher": teacher, "student": scoring(0.8, 0.7)}, [0, 1])
    facts = [(each.entrant, each.metric_calls, each.cost_usd) for each in comparison.summaries]
    assert facts == [("teacher", 50, 2), ("student", None, None)]


def test_test_scores_are_never_ranked_against_fitted_ones():
    entrants = {"tested": scoring(0.1, best_score=0.9), "fitted": scoring(None, best_score=0.5)}
    comparison = textopt.compare(entrants, [0])
    assert (comparison.winner, codes(comparison)) == ("tested", ["ranked_on_validation"])


def test_a_run_with_no_score_or_an_interrupt_ends_the_comparison_at_once():
    started = []
    with pytest.raises(ValueError, match="test_score") as raised:
        textopt.compare({"a": scoring(float("nan")), "b": started.append}, [0])
    assert "'a' with seed 0" in raised.value.__notes__[0]
    with pytest.raises(KeyboardInterrupt):
        textopt.compare({"a": scoring(None, stop_reason="interrupted"), "b": started.append}, [0])
    assert not started


@pytest.mark.parametrize(
    ("entrants", "seeds", "cause"),
    [
        ({}, [0], "entrants"),
        ({"a": textopt.GepaOptimizer()}, [0], "function of the seed"),
        ({"a": scoring(1)}, [0, 0], "seeds"),
        ({"a": scoring(1)}, 5, "seeds"),
    ],
)
def test_bad_arguments_are_refused(entrants, seeds, cause):
    with pytest.raises(textopt.SetupError, match=cause):
        textopt.compare(entrants, seeds)


def test_a_test_score_that_leaves_rows_out_is_pointed_out(task):
    async def fragile(candidate, row):
        if row in task.test_set and row["expected"] != "billing":
            raise ValueError("no answer")
        return await task.run(candidate, row)

    entrants = {"sound": run(task), "fragile": run(task, run=fragile)}
    comparison = textopt.compare(entrants, [0])
    assert codes(comparison) == ["unmeasured_rows"]
    assert "'fragile'" in str(comparison) and "'sound'" not in str(comparison)


def evaluated(numbers, score=lambda row, output: row["n"] < 4):
    adapter = textopt.FunctionAdapter(lambda texts, row: "", score)
    return textopt.evaluate({"text": "Hi"}, adapter=adapter, rows=[{"n": n} for n in numbers])


def test_entrants_are_ranked_on_the_rows_that_they_share():
    easy = evaluated(range(4), lambda row, output: row["n"] < 3)
    comparison = textopt.compare({"easy rows": easy, "all rows": evaluated(range(10))}, [0])
    means = [(each.entrant, each.mean) for each in comparison.summaries]
    assert means == [("all rows", 1), ("easy rows", 0.75)] and "unshared_rows" in codes(comparison)


def test_entrants_on_other_rows_are_refused_after_one_seed():
    seeds = []
    entrants = {"a": evaluated([0, 1]), "b": lambda seed: seeds.append(seed) or evaluated([8, 9])}
    with pytest.raises(textopt.SetupError, match="different test rows"):
        textopt.compare(entrants, range(3))
    assert seeds == [0]


def test_a_search_and_an_evaluation_count_a_missing_score_alike(task, tmp_path):
    def score(row, output):
        return None if row in task.test_set[:4] else 1.0

    adapter = textopt.FunctionAdapter(task.run, score)
    best = run(task, adapter=adapter, run_dir=tmp_path, max_metric_calls=40).best_candidate
    entrants = {
        "search": textopt.load_run(tmp_path),
        "evaluation": textopt.evaluate(best, adapter=adapter, rows=task.test_set),
    }
    means = {each.mean for each in textopt.compare(entrants, [0]).summaries}
    assert means == {1 - 4 / len(task.test_set)}
