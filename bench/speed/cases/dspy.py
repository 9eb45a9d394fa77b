"""One DSPy program and one instant LM, under textopt and under DSPy's own tools."""

import json
import re
from functools import partial

import dspy
from dspy.utils import DummyLM

import textopt_core as textopt
from bench.speed import task
from bench.speed.tickets import INSTRUCTION, revised, route, tickets
from bench.speed.timing import OURS, case
from textopt_dspy import DSPyAdapter, TextoptTeleprompter

search = partial(case, 150, 1_000, unit="rollouts", per="rollout")


class InstantLM(DummyLM):
    """Fills in whichever output fields it is asked for, those of DSPy's proposers too."""

    def __init__(self):
        super().__init__([], follow_examples=True)

    def _use_example(self, messages):
        *earlier, last = (message["content"] for message in messages)
        asked = earlier[0].partition("Your output fields are:")[2]
        names = re.findall(r"^\d+\. `(\w+)`", asked, re.MULTILINE)
        if names == ["expected"]:
            return self._format_answer_fields({"expected": route("\n".join(earlier), last)})
        text = revised(INSTRUCTION, last)
        advice = json.dumps({"predict": text.splitlines()[-1]})
        return self._format_answer_fields(
            {name: advice if name == "module_advice" else text for name in names}
        )


class Router(dspy.Module):
    def __init__(self):
        self.predict = dspy.Predict(dspy.Signature("text -> expected", INSTRUCTION))

    def forward(self, text):
        return self.predict(text=text)


def examples(rows):
    return [dspy.Example(**row).with_inputs("text") for row in rows]


def counting(job):
    """A side that runs `job(metric)`, and returns how many rollouts were scored."""

    def side():
        scored = []

        def metric(gold, prediction, trace=None):
            scored.append(gold)
            return float(prediction.expected == gold.expected)

        with dspy.context(lm=InstantLM()):
            job(metric)
        return len(scored)

    return side


@case(20, 500, per="rollout")
def program(count):
    rows, module = examples(tickets(count)), Router()

    def ours(metric):
        adapter = DSPyAdapter(module, score=metric)
        task.evaluated(adapter, rows, adapter.seed_candidate)

    def evaluate(metric):
        dspy.Evaluate(devset=rows, metric=metric, num_threads=task.CONCURRENCY)(module)

    def loop(metric):
        for row in rows:
            metric(row, module(**row.inputs()))

    return {
        OURS: counting(ours),
        "`dspy.Evaluate`": counting(evaluate),
        "calling the module": counting(loop),
    }


def beside(budget, optimizer, peer, compile):
    """DSPy's optimizers take no budget, so theirs are set to use about as many rollouts."""
    training, validation = map(examples, task.sets(budget))

    def ours(metric):
        TextoptTeleprompter(
            optimizer, metric=metric, reflect=task.areflect, max_metric_calls=budget
        ).compile(Router(), trainset=training, valset=validation)

    theirs = counting(lambda metric: compile(metric, training, validation))
    return {OURS: counting(ours), f"`dspy.{peer}`": theirs}


@search()
def mipro(budget):
    def compile(metric, training, validation):
        dspy.MIPROv2(metric, auto=None, num_candidates=6, num_threads=task.CONCURRENCY).compile(
            Router(),
            trainset=training,
            valset=validation,
            num_trials=max(6, budget // 70),
            minibatch=len(validation) > 35,
        )

    return beside(budget, textopt.MiproOptimizer(), "MIPROv2", compile)


@search()
def simba(budget):
    def compile(metric, training, validation):
        dspy.SIMBA(
            metric=metric,
            bsize=min(16, budget // 20),
            num_candidates=4,
            max_steps=max(1, budget // 300),
            num_threads=task.CONCURRENCY,
        ).compile(Router(), trainset=training)

    return beside(budget, textopt.SimbaOptimizer(), "SIMBA", compile)


@search()
def bootstrap(budget):
    def compile(metric, training, validation):
        dspy.BootstrapFewShotWithRandomSearch(
            metric, num_candidate_programs=6, num_threads=task.CONCURRENCY
        ).compile(Router(), trainset=training, valset=validation)

    optimizer = textopt.BootstrapSearchOptimizer(max_labeled_demos=16)
    return beside(budget, optimizer, "BootstrapFewShotWithRandomSearch", compile)
