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
from textopt_core.integration import CandidateScores, fact, number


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
    scores = list(evaluation.candidates.values())[-1]
    outcome.data["score"] = scores.lower_bound  # a script may gate on it too
    if outcome.exit is not Exit.OK:
        return outcome
    if options.out:
        _write_rollouts(evaluation, options.out)
        outcome.text += "\n" + fact("Rollouts", options.out)
    if options.fail_under is not None:
        outcome.exit, verdict = _gate(scores, options.fail_under)
        outcome.data["passed"] = outcome.exit is Exit.OK
        outcome.text += f"\n{verdict}"
    return outcome


def _gate(scores: CandidateScores, least: float) -> tuple[Exit, str]:
    """It passes only if it would whatever the rows without a score had got."""
    bound, gaps = scores.lower_bound, sum(each.score is None for each in scores.outcomes)
    if bound is None:
        return Exit.CHECK_FAILED, f"Failed: {gaps} rollout(s) have no score, which could be any."
    note = f", with {gaps} rollout(s) that have no score counted as the lowest" if gaps else ""
    if bound >= least:
        return Exit.OK, f"Passed: {number(bound)} is not under {least:g}{note}."
    is_outage = scores.ranking_score is not None and scores.ranking_score >= least
    word, code = ("Unfinished", Exit.UNFINISHED) if is_outage else ("Failed", Exit.CHECK_FAILED)
    return code, f"{word}: {number(bound)} is under {least:g}{note}."


def _write_rollouts(evaluation: Evaluation, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for name, scores in evaluation.candidates.items():
            for each in scores.outcomes:
                fields = {k: getattr(each, k) for k in ("output", "score", "feedback", "status")}
                print(json.dumps({"candidate": name, "row": each.row.datum, **fields}), file=file)
