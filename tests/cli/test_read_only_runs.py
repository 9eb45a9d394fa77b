import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import textopt_core as textopt
from textopt_core.engine.storage.reading import read_facts

STORED = Path(__file__).parents[1] / "faults/format_1/run"


@pytest.fixture
def make_read_only(monkeypatch):
    def change(folder):
        for path in (*folder.iterdir(), folder):
            path.chmod(0o555)
        # Root ignores permissions.
        monkeypatch.setattr(
            os, "access", lambda path, mode: mode != os.W_OK or os.stat(path).st_mode & 0o200
        )
        return folder.stat().st_mtime_ns

    return change


def test_a_read_only_run_opens_and_is_reported_in_the_working_folder(cli, make_read_only):
    folder = shutil.copytree(STORED, Path("run"))
    best = textopt.load_run(folder).best_candidate
    changed_at = make_read_only(folder)
    assert textopt.load_run(folder).best_candidate == best
    assert cli("report run").stdout == "report.html\n"
    assert folder.stat().st_mtime_ns == changed_at


def test_the_write_ahead_log_of_a_killed_run_is_read(make_read_only):
    with closing(sqlite3.connect(shutil.copytree(STORED, Path("live")) / "journal.sqlite")) as db:
        db.executescript("PRAGMA journal_mode = WAL; INSERT INTO facts VALUES ('latest', '1');")
        folder = shutil.copytree("live", Path("run"), ignore=shutil.ignore_patterns("*-shm"))
    changed_at = make_read_only(folder)
    assert read_facts(folder)["latest"] == 1
    assert folder.stat().st_mtime_ns == changed_at
