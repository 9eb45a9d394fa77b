from types import SimpleNamespace

import pytest

import textopt_core as textopt
from textopt_cli.report import write_report
from textopt_core.testing import ProviderError

MARKUP = '</script><script>window.ran = 1</script><img src=x onerror="window.ran = 1">{{ 7*7 }}<!--'
# What the seed and the winner score on each row. A text is an error.
SCORES = {
    "fixed": (0, 1),
    "mended": ("raises", 0.5),
    "broken": (1, 0),
    "crashed": (0, "raises"),
    "same": (1, 1),
    "unscored": (None, 1),
    "lost": (1, "lost"),
    **{f"easy {n}": (0, 1) for n in range(23)},
}


class Scripted(textopt.Optimizer):
    """#1 is dropped, #2 is reworked into #3, and #3 is kept and leads to the winner, #5."""

    async def search(self, search):
        def child(parent, text):
            return search.derive([parent], {MARKUP: text}, f"edit {MARKUP}")

        search.next_step()
        search.reject(child(search.seed, "Worse."), f"it was worse {MARKUP}")
        draft = child(search.seed, "Draft.")
        search.reject(draft, "it was too broad")
        kept = child(draft, "Narrow.")
        for repeat in range(2):
            await search.evaluate(kept, search.training, repeat=repeat)
        child(kept, "Spare.")
        search.warn("planted", f"Mind {MARKUP}")
        await search.validate(child(kept, f"Answer at length.\r\n\n{MARKUP} é\n"))


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """A run with every kind of cell and fate, and with markup wherever a user's text can go."""

    def outcome(row, output):
        return SCORES[row["kind"]][output.startswith("new")]

    async def system(texts, row):
        textopt.record_usage("task", 100, 5, cost_usd=0.001)
        output = f"{'new' if 'length' in texts[MARKUP] else 'old'} {MARKUP}"
        if outcome(row, output) == "raises":
            raise ValueError(MARKUP)
        if outcome(row, output) == "lost":
            raise ProviderError(503, retry_after=0)
        return output

    def rows(split, kinds):
        return [{"kind": kind, "text": f"{split} {MARKUP}", "expected": MARKUP} for kind in kinds]

    result = textopt.optimize(
        seed_candidate={MARKUP: "Answer in brief."},
        adapter=textopt.FunctionAdapter(
            system, lambda row, output: textopt.Score(outcome(row, output), f"Said {MARKUP}")
        ),
        training_set=rows("training", ["same"]),
        validation_set=rows("validation", SCORES),
        test_set=rows("test", ["fixed", "broken", "same"]),
        optimizer=Scripted(),
        max_metric_calls=200,
        run_dir=tmp_path_factory.mktemp("planted"),
        progress=False,
    )
    return SimpleNamespace(result=result, path=write_report(result.run_dir), markup=MARKUP)
