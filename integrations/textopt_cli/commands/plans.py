"""Describes the plan of a search before it starts."""

from __future__ import annotations

from contextlib import suppress
from types import SimpleNamespace

from textopt_cli.task.job import Job
from textopt_cli.task.models import choose_model
from textopt_core import Estimate, SetupError
from textopt_core.integration import read_result


def plan_of(job: Job, options: SimpleNamespace, estimate: Estimate) -> dict[str, object]:
    sizes = estimate.split_sizes
    with suppress(SetupError):  # a resumed run keeps its splits
        sizes = read_result(options.run_dir).split_sizes if options.run_dir else sizes
    caps = {
        "${:g}": options.max_cost,
        "{:,} rollouts": options.max_calls,
        "{:g} s": options.max_seconds,
    }
    return {
        "Target": job.target.description,
        "Rows": ", ".join(f"{size:,} {name}" for name, size in sizes.items()),
        "Metric": job.metrics.description
        + (f", against {options.expected}" if options.expected else ""),
        "Reflection": choose_model(options, "reflect")
        or "none, so only examples are tried; --reflect MODEL also rewrites the text",
        "Budget": ", ".join(form.format(cap) for form, cap in caps.items() if cap is not None),
    }


def calls_of(estimate: Estimate) -> str:
    search = (
        "as many rollouts as the budget allows"
        if estimate.rollouts is None
        else f"about {estimate.rollouts:,} rollouts and {estimate.reflections:,} reflections"
    )
    test = f", then up to {estimate.test_rollouts:,} test rollouts" * bool(estimate.test_rollouts)
    return search + test


def cost_of(dollars: float | None) -> str:
    if dollars is None:
        return "unknown; it needs each model's --price, and a cap on calls or dollars"
    return f"roughly ${dollars:,.{2 if dollars >= 0.1 else 4}f}, not counting reasoning tokens"
