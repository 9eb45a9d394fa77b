import dataclasses
import gc
import json
import pickle
import tracemalloc

from hypothesis import given, strategies as st

import textopt_core as textopt
from helpers import run
from textopt_core.engine.search.sharing import SharedTexts

LINES = st.sampled_from(["", "\n", "\r\n", "a\n", "é" * 300, "A rule. " * 40 + "\n", "A rule.\n"])
LONG = "".join(f"Rule {number} is about tickets of kind {number}.\n" for number in range(1_000))


@given(st.lists(st.lists(LINES, max_size=40).map("".join), min_size=1, max_size=6))
def test_a_shared_text_comes_back_as_it_was(lineage):
    shared = None
    for text in lineage:
        shared = SharedTexts({"system": text}, shared)
        assert dict(shared) == {"system": text}


class Deleting(textopt.Optimizer):
    """Derives the seed less each of its lines, and keeps none of them."""

    async def search(self, search):
        lines = LONG.splitlines(keepends=True)
        for line in lines:
            search.derive([search.seed], {"system": LONG.replace(line, "")}, "deletion")
        gc.collect()
        first = {"system": "".join(lines[1:])}
        found = search.find(search.seed, first)
        assert (found.id, found.source, found.texts["system"]) == (1, "deletion", first["system"])
        assert search.find(search.seed, first) is found


def test_many_candidates_of_a_long_prompt_take_little_memory(task, tmp_path):
    options = {"seed_candidate": {"system": LONG, "demos": ""}, "optimizer": Deleting()}
    run(task, **options)  # for its imports
    tracemalloc.start()
    result = run(task, **options, run_dir=tmp_path)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(result.candidates) == 1_001 and held < 1_000 * len(LONG) / 2
    assert textopt.load_run(tmp_path) == result == pickle.loads(pickle.dumps(result))
    record = result.candidates[1]
    assert json.loads(json.dumps(record.texts)) == dataclasses.asdict(record)["texts"]
