"""What a newcomer gets wrong either works, or is named before any spend."""

import re
import subprocess
import sys

import pytest

import textopt_core as textopt
from helpers import run


@pytest.mark.parametrize("start", [textopt.optimize, textopt.estimate])
@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("max_cost", "Did you mean 'max_cost_usd'"),
        ("trainset", "Did you mean 'training_set'"),
        ("metric", "The adapter takes the metric"),
        ("verbose", "The options are"),
    ],
)
def test_an_unknown_option_points_to_the_right_one(task, start, name, advice):
    with pytest.raises(textopt.SetupError, match=f"no option '{name}'.*{advice}"):
        start(**task.options() | {name: 1})


def test_a_missing_option_is_named(task):
    options = task.options()
    del options["training_set"]
    with pytest.raises(textopt.SetupError, match="training_set= is required"):
        textopt.optimize(**options)


@pytest.mark.parametrize(
    "score",
    [textopt.ExactMatch, lambda expected, output: expected == output],
    ids=["class", "pair"],
)
def test_other_forms_of_a_metric_score_the_same(task, score):
    def mean(score):
        adapter = textopt.FunctionAdapter(task.run, score)
        seed = {"system": "Send refund tickets to billing."}
        return textopt.evaluate(seed, adapter=adapter, rows=task.rows(16)).test_score

    assert mean(score) == mean(textopt.ExactMatch()) > 0


def test_a_metric_class_that_needs_arguments_is_refused(task):
    with pytest.raises(textopt.SetupError, match="Pass an instance of Judge"):
        textopt.FunctionAdapter(task.run, textopt.Judge)


@pytest.mark.parametrize(
    "score", [lambda output, row: 0, lambda prediction, label: prediction == label]
)
def test_a_metric_that_takes_the_output_first_is_refused(task, score):
    with pytest.raises(textopt.SetupError, match=r"called as score\(datum, output\)"):
        textopt.FunctionAdapter(task.run, score)


def test_the_folder_above_a_run_points_to_the_run(task, tmp_path):
    run(task, run_dir=tmp_path / "first", max_metric_calls=60)
    with pytest.raises(textopt.SetupError, match=re.escape(f"such as {tmp_path / 'first'}.")):
        textopt.load_run(tmp_path)


def test_default_optimizers_and_metrics_do_not_import_pydantic():
    program = """
import sys, textopt_core as textopt
names = "BootstrapSearch Gepa Mipro Opro RandomSearch Simba".split()
optimizers = [getattr(textopt, f"{name}Optimizer")() for name in names]
judge = textopt.Judge(lambda prompt: "", {"tone": "It is polite."})
textopt.WeightedMetric([textopt.NumberMatch(), textopt.JsonFields(), judge])
assert "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
