"""`textopt report`."""

from __future__ import annotations

import os
from pathlib import Path
from types import SimpleNamespace

from textopt_cli.commands.outcomes import check_output_path
from textopt_cli.console import CommandResult, Console, short
from textopt_cli.report import write_report


def run(options: SimpleNamespace, console: Console) -> CommandResult:
    check_output_path(options.out, options.force)
    folder = options.run if os.access(options.run, os.W_OK) else Path.cwd()
    path = write_report(options.run, options.out or folder)
    return CommandResult(short(path), {"report": path})
