"""`textopt upload`."""

from __future__ import annotations

from types import SimpleNamespace

from textopt_cli.console import CommandResult, Console, Exit
from textopt_cli.task.job import make_trackers
from textopt_core import SetupError, TextoptError


def run(options: SimpleNamespace, console: Console) -> CommandResult:
    if not (trackers := make_trackers(options)):
        raise SetupError("Say where to: --langsmith DATASET or --braintrust PROJECT.")
    rows, errors = {}, {}
    for name, tracker in trackers.items():
        try:
            rows[name] = tracker.send(options.run)
        except SetupError:
            raise
        except TextoptError as error:
            errors[name] = str(error)
    lines = [f"{name} has {count:,} rows of the run." for name, count in rows.items()]
    lines += [f"{name} did not get the whole run: {error}" for name, error in errors.items()]
    code = Exit.UNFINISHED if errors else Exit.OK
    return CommandResult("\n".join(lines), {"rows": rows, "errors": errors}, code)
