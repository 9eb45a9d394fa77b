"""Times each feature on a small and a large input, beside a peer or the bare call.

    python -m bench.speed [GROUP | GROUP.CASE ...] [--list] [--cpu] [--profile]

The rows are generated and every model answers at once, so the figures are overhead alone. Each is
the best of up to five runs (one, where a large input takes over a second).
A ratio is textopt's time over the peer's: under 1, textopt is faster.
"""

import argparse
import importlib
import os
import tempfile
import time
from contextlib import chdir

from bench.speed.timing import CASES, cpu_seconds, isolated_environment, profile, table_rows

GROUPS = ("searches", "dspy", "library", "metrics", "adapters", "reporters", "files", "commands")
HEADER = "| Case | Size | textopt | Peer | Peer's time | Ratio |\n|---|---|---|---|---|---|"


def cases_named(name):
    group = name.partition(".")[0]
    if group in GROUPS:
        importlib.import_module(f"bench.speed.cases.{group}")
    return [case for case in CASES if case.name == name or case.name.startswith(f"{name}.")]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=GROUPS, help=", ".join(GROUPS))
    parser.add_argument("--list", action="store_true", help="name the cases, and run none")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    parser.add_argument("--profile", action="store_true", help="profile textopt on the large input")
    args = parser.parse_args()

    environment = isolated_environment()
    os.environ.clear()
    os.environ.update(environment)  # before any SDK is imported
    cases = []
    for name in args.names:
        cases += cases_named(name) or parser.error(f"there is no {name!r}; see --list")
    if args.list:
        print(*(case.name for case in cases), sep="\n")
        return
    if not args.profile:
        print(HEADER)
    for case in cases:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            if args.profile:
                profile(case)
            else:
                for row in table_rows(case, cpu_seconds if args.cpu else time.perf_counter):
                    print(row, flush=True)


if __name__ == "__main__":
    main()
