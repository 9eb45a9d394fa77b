"""`textopt evaluate`."""

from __future__ import annotations

import json
from pathlib import Path
from types import SimpleNamespace

import textopt_core as textopt
from textopt_cli.commands.outcomes import check_free, evaluated
from textopt_cli.console import Console, Exit, Outcome
from textopt_cli.task.job import Job
from textopt_core import Evaluation
from textopt_core.protocols.summary import fact, number


def run(options: SimpleNamespace, console: Console) -> Outcome:
    check_free(options.out, options.force)
    job = Job(options, options.target)
    if earlier := job.earlier_run():
        tested = set(earlier.held_out_inputs["test"])
        if others := sum(origin not in tested for origin in job.origins()):
            console.note(
                f"{others:,} rows are not the run's test rows. If its search saw them, the "
                "winner's score is too high."
            )
    evaluation = textopt.evaluate(
        earlier or {"prompt": job.target.texts},
        rows=job.rows,
        repeats=options.repeats,
        **job.running(),
    )
    outcome = evaluated(evaluation, console)
    # Rows that the prompt broke count against it, so failing more never passes a check.
    score = outcome.data["score"] = list(evaluation.candidates.values())[-1].ranking_score
    if outcome.exit is not Exit.OK:
        return outcome
    if options.out:
        _write_rollouts(evaluation, options.out)
        outcome.text += "\n" + fact("Rollouts", options.out)
    if (least := options.fail_under) is not None:
        passed = outcome.data["passed"] = score is not None and score >= least
        verdict = f"Passed: {number(score)} is not" if passed else f"Failed: {number(score)} is"
        outcome.text += f"\n{verdict} under {least:g}."
        outcome.exit = Exit.OK if passed else Exit.CHECK_FAILED
    return outcome


def _write_rollouts(evaluation: Evaluation, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for name, scores in evaluation.candidates.items():
            for each in scores.outcomes:
                fields = {k: getattr(each, k) for k in ("output", "score", "feedback", "status")}
                print(json.dumps({"candidate": name, "row": each.row.datum, **fields}), file=file)
