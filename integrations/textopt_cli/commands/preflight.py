"""`textopt preflight`."""

from __future__ import annotations

import math
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import textopt_core as textopt
from textopt_cli.commands.outcomes import measurement_result
from textopt_cli.console import CommandResult, Console, Exit
from textopt_cli.task.job import Job
from textopt_core import SetupError

_FIGURES = ("go", "rows", "scores", "span", "noise", "agreement", "smallest_gain")


def run(options: SimpleNamespace, console: Console) -> CommandResult:
    job = Job(options, options.target)
    report = textopt.preflight(
        labels=_labels(job, options.labels) if options.labels else None,
        repeats=options.repeats,
        max_rows=options.max_rows,
        **job.splits(),
        **job.run_arguments(),
    )
    data = {name: getattr(report, name) for name in _FIGURES}
    data["findings"] = list(map(vars, report.findings))
    outcome = measurement_result(report, data, console)
    if outcome.exit is Exit.OK and not report.go:
        outcome.exit = Exit.CHECK_FAILED
    return outcome


def _labels(job: Job, path: Path) -> list[tuple[Any, Any, float]]:
    labels = []
    for row in job.read(path, "output", "score"):
        output, score = row.pop("output"), row.pop("score")
        try:
            label = float(score)
        except (TypeError, ValueError):
            label = math.nan
        if not math.isfinite(label):
            raise SetupError(f"{path}: write the score {score!r} like 0.5.")
        labels.append((row, output, label))
    return labels
