"""What a case is, and how its sides are timed."""

import gc
import io
import os
import resource
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from bench.speed.profiling import print_profile

ROOT = Path(__file__).resolve().parents[2]
OURS = "textopt"
MOST_RUNS, ENOUGH_SECONDS = 5, 1.0
CASES = []


@dataclass(frozen=True)
class Case:
    """`prepare(size)` is not timed. It returns a function for `OURS`, and one for each peer.

    With `per`, each function returns how many of those it did, and its time is divided by that.
    """

    name: str
    prepare: Callable
    sizes: tuple
    unit: str
    per: str | None


def case(*sizes, unit="rows", per=None, name=None):
    def register(prepare):
        group = sys._getframe(1).f_globals["__name__"].rpartition(".")[2]
        CASES.append(Case(f"{group}.{name or prepare.__name__}", prepare, sizes, unit, per))
        return prepare

    return register


class Python:
    """A side that is a process of its own. `{new}` in an argument is a new name on each run."""

    def __init__(self, *arguments):
        self.arguments = arguments

    def __call__(self):
        name = new_name()
        arguments = [str(each).replace("{new}", name) for each in self.arguments]
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, f"{arguments}\n{done.stdout}{done.stderr}"
        return done.stdout


def new_name():
    return uuid.uuid4().hex


def isolated_environment():
    """No key, no SDK that calls home, and cached bytecode, as after an install."""
    sdks = ("OPENAI_", "LANGSMITH_", "LANGCHAIN_", "BRAINTRUST_")
    return {name: value for name, value in os.environ.items() if not name.startswith(sdks)} | {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_OFFLINE_MODE": "true",
        "LITELLM_MODE": "PRODUCTION",
        "NO_PROXY": "127.0.0.1,localhost",
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPATH": os.pathsep.join(str(ROOT / part) for part in ("", "integrations", "tests")),
    }


def cpu_seconds():
    """Of this process and the commands that it has run. The servers are left out."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@contextmanager
def silence():
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield


def best_times(sides, clock, per, least_runs):
    """The sides take turns, so that a change in the machine's pace reaches all alike."""
    spent, best = dict.fromkeys(sides, 0.0), {}
    for run in range(MOST_RUNS):
        if run >= least_runs and max(spent.values()) > ENOUGH_SECONDS:
            break
        for name, side in sides.items():
            gc.collect()
            gc.freeze()  # no side pays to scan what other cases have imported or left
            started = clock()
            done = side()
            seconds = clock() - started
            spent[name] += seconds
            best[name] = min(best.get(name, float("inf")), seconds / (done if per else 1))
            del done
    return best


def table_rows(case, clock):
    for size in case.sizes:
        with silence():
            # The first run on the small input is the warm-up, for the large one too.
            times = best_times(case.prepare(size), clock, case.per, 1 + (size == case.sizes[0]))
        ours = times.pop(OURS)
        amount = f"{size:,} {case.unit}".removesuffix("s" * (size == 1)) if size else ""
        start = f"| `{case.name}` | {amount} | {shown(ours, case.per)} |"
        for peer, theirs in times.items():
            yield f"{start} {peer} | {shown(theirs, case.per)} | {ours / theirs:.2f}x |"
        if not times:
            yield f"{start} | | |"


def shown(seconds, per):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}" + (f" a {per}" if per else "")


def profile(case):
    with silence():
        case.prepare(case.sizes[0])[OURS]()
        ours = case.prepare(case.sizes[-1])[OURS]
    print(f"### {case.name}")
    if isinstance(ours, Python):
        print(Python("-m", "bench.speed.profiling", *ours.arguments[1:])())
    else:
        print_profile(silence()(ours))
