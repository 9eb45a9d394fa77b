"""A cProfile of every thread, since the engine does not run on the caller's.

python -m bench.speed.profiling MODULE [ARGUMENT ...]
"""

import cProfile
import io
import pstats
import runpy
import sys
import threading
import time
from contextlib import redirect_stdout, suppress

LINES = 25


class Profile(cProfile.Profile):
    def create_stats(self):
        """Without `disable`, which would time an idle thread's open calls on this one's clock."""
        self.snapshot_stats()


def print_profile(function):
    profiles = []
    # From Python 3.12 one profile sees all threads, and a second is refused.
    is_per_thread = sys.version_info < (3, 12)

    def start(*event):
        profiles.append(Profile(time.thread_time if is_per_thread else time.process_time))
        profiles[-1].enable()

    threading.setprofile(start if is_per_thread else None)
    start()
    try:
        function()
    finally:
        profiles[0].disable()
        threading.setprofile(None)
    stats = pstats.Stats(*(each for each in profiles if each.getstats()))
    stats.sort_stats("cumulative").print_stats(r"textopt_\w+/", LINES)
    stats.strip_dirs().sort_stats("tottime").print_stats(LINES // 2)


def run_module():
    del sys.argv[0]
    with suppress(SystemExit), redirect_stdout(io.StringIO()):
        runpy.run_module(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    print_profile(run_module)
