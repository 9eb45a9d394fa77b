"""`textopt evaluate`."""

from __future__ import annotations

import json
from pathlib import Path
from types import SimpleNamespace

import textopt_core as textopt
from textopt_cli.commands.outcomes import check_output_path, evaluation_result
from textopt_cli.console import CommandResult, Console, Exit
from textopt_cli.task.job import Job
from textopt_core import Evaluation
from textopt_core.integration import fact


def run(options: SimpleNamespace, console: Console) -> CommandResult:
    check_output_path(options.out, options.force)
    job = Job(options, options.target)
    if earlier := job.earlier_run():
        tested = set(earlier.held_out_inputs["test"])
        if others := sum(origin not in tested for origin in job.origins()):
            console.note(
                f"{others:,} rows are not the run's test rows. If its search saw them, the "
                "winner's score is too high."
            )
    arguments = job.run_arguments()
    candidates = earlier or {"prompt": job.target.texts}
    if baseline := job.baseline():
        name, texts = (
            ("winner", earlier.best_candidate) if earlier else ("prompt", job.target.texts)
        )
        candidates = {"baseline": baseline.texts, name: texts}
        arguments["adapter"] = {"baseline": baseline.adapter, name: job.target.adapter}
    evaluation = textopt.evaluate(
        candidates,
        rows=job.rows,
        objective=job.objective(),
        repeats=options.repeats,
        **arguments,
    )
    outcome = evaluation_result(evaluation, console)
    scores = list(evaluation.candidates.values())[-1]
    outcome.data["score"] = scores.lower_bound  # a script may gate on it too
    if outcome.exit is not Exit.OK:
        return outcome
    if options.out:
        _write_rollouts(evaluation, options.out)
        outcome.text += "\n" + fact("Rollouts", options.out)
    if options.fail_under is not None:
        outcome.exit, verdict = _gate(evaluation, options.fail_under)
        outcome.data["passed"] = outcome.exit is Exit.OK
        outcome.text += f"\n{verdict}"
    return outcome


def _gate(evaluation: Evaluation, threshold: float) -> tuple[Exit, str]:
    """Apply --fail-under to the last candidate. A row without a score counts as the lowest."""
    scores = list(evaluation.candidates.values())[-1]
    bound, unscored = scores.lower_bound, sum(each.score is None for each in scores.outcomes)
    if bound is None:
        return (
            Exit.CHECK_FAILED,
            f"Failed: {unscored} rollout(s) have no score, which could be any.",
        )
    note = (
        f", with {unscored} rollout(s) that have no score counted as the lowest" if unscored else ""
    )
    if bound >= threshold:
        return Exit.OK, f"Passed: {bound:.4g} is not under {threshold:g}{note}."
    is_outage = scores.ranking_score is not None and scores.ranking_score >= threshold
    word, code = ("Unfinished", Exit.UNFINISHED) if is_outage else ("Failed", Exit.CHECK_FAILED)
    return code, f"{word}: {bound:.4g} is under {threshold:g}{note}."


def _write_rollouts(evaluation: Evaluation, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for name, scores in evaluation.candidates.items():
            for each in scores.outcomes:
                fields = {k: getattr(each, k) for k in ("output", "score", "feedback", "status")}
                print(json.dumps({"candidate": name, "row": each.row.datum, **fields}), file=file)
