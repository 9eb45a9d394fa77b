"""`textopt demo`."""

from __future__ import annotations

from types import SimpleNamespace

from textopt_cli.commands.outcomes import searched
from textopt_cli.console import Console, Outcome
from textopt_common.extras import needs_extra


def run(options: SimpleNamespace, console: Console) -> Outcome:
    with needs_extra("demo"):
        from textopt_cli.demo.triage import run_demo

        return searched(run_demo(options, console))
