from pathlib import Path

import pytest

import textopt_core as textopt
from textopt_core.api import estimate

PRICES = {"small": textopt.Price(1, 2), "large": textopt.Price(10, 20)}


def never(model):
    @textopt.calls_model(model)
    def call(*args):
        raise SystemExit("an estimate made a call")

    return call


def priced(task, **changes):
    options = {"run": never("small"), "reflect": never("large"), "prices": PRICES}
    return textopt.estimate(
        **task.options(**options | {"optimizer": textopt.GepaOptimizer()} | changes)
    )


@pytest.mark.parametrize(
    "name", ["Racing", "Gepa", "Simba", "Opro", "Mipro", "RandomSearch", "BootstrapSearch"]
)
def test_any_search_is_priced_near_its_real_run_without_a_call(task, name):
    optimizer = getattr(textopt, f"{name}Optimizer")()
    guess = priced(task, optimizer=optimizer, max_metric_calls=110, run_dir="unused")
    assert not list(Path().iterdir())
    real = textopt.optimize(**task.options(optimizer=optimizer, max_metric_calls=110))
    assert guess.proposals > 0 and guess.cost_usd > 0 and guess.rollouts <= 110
    assert guess.rollouts >= 0.8 * real.metric_calls
    assert (guess.test_rollouts, guess.split_sizes) == (32, real.split_sizes)


def test_dollars_follow_from_tokens_and_prices(task):
    guess = priced(
        task,
        optimizer=textopt.RandomSearchOptimizer(),
        rollout_tokens=(100, 10),
        reflection_tokens=(1000, 100),
    )
    assert (guess.rollouts, guess.reflections, guess.proposals) == (400, 24, 24)
    assert guess.cost_usd == pytest.approx((432 * 120 + 24 * 12_000) / 1e6)
    assert "400 rollouts and 24 reflections" in str(guess) and "$0.3398" in str(guess)


def test_longer_rows_cost_more(task):
    short = priced(task).cost_usd
    for row in task.training_set + task.validation_set:
        row["text"] += " and so on" * 200
    assert priced(task).cost_usd > 1.5 * short


def test_an_unknown_price_is_not_zero(task):
    assert textopt.estimate(**task.options()).cost_usd is None
    assert priced(task, prices={}).cost_usd is None
    assert priced(task, reflect=lambda prompt: "").cost_usd is None


def test_a_long_run_is_extrapolated_to_whichever_cap_binds(task, monkeypatch):
    options = {"max_metric_calls": 3000, "rollout_tokens": (100, 10), "reflection_tokens": (99, 9)}
    whole = priced(task, **options)
    monkeypatch.setattr(estimate, "_ROLLOUTS_SIMULATED", 600)
    assert priced(task, **options).cost_usd == pytest.approx(whole.cost_usd, rel=0.2)
    capped = priced(task, **options, max_cost_usd=whole.cost_usd / 2)
    assert capped.rollouts == pytest.approx(1500, rel=0.2)
    timed = priced(task, max_metric_calls=None, max_seconds=60)
    assert (timed.rollouts, timed.cost_usd) == (None, None) and "max_seconds" in str(timed)


def test_it_makes_the_splits_and_refusals_of_the_run(task):
    guess = priced(task, training_set=iter(task.rows(64)), validation_set=None, test_set=None)
    assert guess.split_sizes == {"training": 32, "validation": 16, "test": 16}
    assert priced(task, validation_set="reuse_training").split_sizes["validation"] == 32
    with pytest.raises(textopt.SetupError, match=f"at least {guess.least_metric_calls}"):
        priced(task, max_metric_calls=20)


@pytest.mark.parametrize("tokens", [100, (100, "10"), (100, None), (100, 0), (1, 2, 3)])
def test_tokens_must_be_two_counts(task, tokens):
    with pytest.raises(textopt.SetupError, match="rollout_tokens"):
        priced(task, rollout_tokens=tokens)
