"""One self-contained HTML page about a run, made from its folder alone."""

from textopt_core.report.html.writing import write_report

__all__ = ["write_report"]
