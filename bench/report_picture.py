"""Makes the report that docs/report.png shows: the default search on a simulated task.

python -m bench.report_picture FOLDER
"""

import sys

import textopt_core as textopt
from bench.reference.proposer import revise
from bench.reference.tickets import POLICY, TASKS, TEST, TRAINING, VALIDATION, Rule
from textopt_cli.report import write_report

TASK = TASKS["clean"]
PRICES = {"task": textopt.Price(0.25, 2), "reflection": textopt.Price(1.25, 10)}


@textopt.calls_model("task")
def run(texts, ticket):
    textopt.record_usage("task", len(texts["policy"] + ticket) // 4, 20)
    return ", ".join(TASK.answer(texts, ticket))


def score(ticket, output):
    actions = output.split(", ") if output else []
    return textopt.Score(TASK.score(ticket, actions), TASK.diagnosis(ticket, actions))


@textopt.calls_model("reflection")
def reflect(prompt):
    reply = revise(prompt)
    textopt.record_usage("reflection", len(prompt) // 4, len(reply) // 4)
    return reply


if __name__ == "__main__":
    result = textopt.optimize(
        seed_candidate=TASK.instructions([*POLICY[:2], Rule("tier", "pro", "tell_manager")]),
        adapter=textopt.FunctionAdapter(run, score),
        training_set=TRAINING,
        validation_set=VALIDATION,
        test_set=TEST,
        reflect=reflect,
        prices=PRICES,
        max_metric_calls=300,
        run_dir=sys.argv[1],
    )
    print(write_report(result.run_dir))
