"""`textopt demo`."""

from __future__ import annotations

from types import SimpleNamespace

from textopt_cli.commands.outcomes import search_result
from textopt_cli.console import CommandResult, Console
from textopt_common.extras import needs_extra


def run(options: SimpleNamespace, console: Console) -> CommandResult:
    with needs_extra("demo"):
        from textopt_cli.demo.triage import run_demo

        return search_result(run_demo(options, console))
