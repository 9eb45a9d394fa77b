"""Writes the HTML report of a run folder."""

from __future__ import annotations

import os
from pathlib import Path

from textopt_core import Result
from textopt_core.integration import read_result


def write_report(
    run_dir: str | os.PathLike[str], path: str | os.PathLike[str] | None = None
) -> Path:
    """Write the report of a run, which may be going on or killed, and say where it is.

    `path` is a file, which is replaced, or a folder; by default the run's. In a folder, the file is
    `report.html`, and only an earlier report is replaced.
    """
    # Unlike `load_run`, this needs none of the credentials that the texts held.
    return Result(**vars(read_result(run_dir))).report(path)
