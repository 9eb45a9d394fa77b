"""Rows without a score, groups of rows, and winners that the test rejects."""

import asyncio
import random
import signal

import pytest

import textopt_core as textopt
from helpers import OPTIMIZERS, run
from textopt_core.api.replay import replay_run
from textopt_core.protocols import events
from textopt_core.testing import ProviderError

ERRORS = {"f": ValueError("cannot parse"), "l": ProviderError(503, retry_after=0)}


async def scripted(candidate, row):
    """A text has a letter for each row: its score, or f(ailed), l(ost) or u(nscored)."""
    if (letter := candidate["text"][row["n"] % len(candidate["text"])]) in ERRORS:
        raise ERRORS[letter]
    return letter


async def read(row, letter):
    return None if letter == "u" else textopt.Score(int(letter), objectives={"part": int(letter)})


def evaluate(*texts, score=read, **options):
    evaluation = textopt.evaluate(
        [{"text": text} for text in texts],
        adapter=textopt.FunctionAdapter(scripted, score),
        rows=[{"n": n} for n in range(len(texts[0]))],
        run_dir=None,
        **options,
    )
    return evaluation, *evaluation.candidates.values()


class Given(textopt.Optimizer):
    def __init__(self, **texts):
        self.texts = texts

    async def search(self, search):
        await search.validate(search.derive([search.seed], self.texts, "given"))


def optimize(seed, proposal, **options):
    """The first half of a text's letters are for the validation rows, the rest for the test."""
    rows = [{"n": n} for n in range(len(seed) + 1)]
    return textopt.optimize(
        seed_candidate={"text": seed},
        adapter=textopt.FunctionAdapter(scripted, read),
        training_set=rows[-1:],
        validation_set=rows[: len(seed) // 2],
        test_set=rows[len(seed) // 2 : -1],
        optimizer=Given(text=proposal),
        max_metric_calls=200,
        **{"run_dir": None} | options,
    )


@pytest.mark.parametrize("gap", "ul")
@pytest.mark.parametrize(
    ("old", "new", "scores", "rows"),
    [
        ("??1100", "111100", (0.5, 0.5), 4),
        ("111100", "??1100", (0.5, 0.5), 4),
        ("?11100", "1?1100", (0.5, 0.5), 4),
        ("011111", "1?1111", (5 / 6, 5 / 6), 6),
        ("f11111", "?11111", (1, 1), 5),
        ("100000", "?11110", (0, 0.8), 5),
        ("111100", "1fffff", (4 / 6, 1 / 6), 6),
    ],
)
def test_scores_side_by_side_cover_the_same_rows_and_differ_by_the_gain(
    gap, old, new, scores, rows
):
    evaluation, first, second = evaluate(old.replace("?", gap), new.replace("?", gap))
    assert (first.score, second.score) == pytest.approx(scores)
    assert second.gain == pytest.approx(scores[1] - scores[0])
    assert evaluation.rows == second.gain.rows == rows


def test_missing_scores_show_a_candidate_to_be_neither_better_nor_worse():
    _, _, hiding = evaluate("0" * 12 + "1" * 18, "1" * 12 + "u" * 10 + "1" * 8)
    assert hiding.gain > 0 and not hiding.gain.significant
    _, _, unlucky = evaluate("0" + "1" * 29, "1" + "u" * 20 + "1" * 9)
    assert unlucky.gain < 0 < unlucky.gain.high


def test_objectives_cover_the_same_rows():
    _, old, new = evaluate("1100", "11ff")
    assert old.objectives == new.objectives == {"part": 1}


def test_a_candidate_with_no_score_leaves_the_others_theirs():
    _, old, blank, new = evaluate("1000", "uuuu", "1110")
    assert (old.score, blank.score, blank.gain, new.score, new.gain) == (
        0.25,
        None,
        None,
        0.75,
        0.5,
    )


@pytest.mark.parametrize(
    ("text", "options", "bound"),
    [("11ul", {}, 0.5), ("89ff", {}, 4.25), ("55uf", {"score_range": (1, 5)}, 3)],
)
def test_the_lower_bound_counts_every_row(text, options, bound):
    assert evaluate(text, **options)[1].lower_bound == bound


def test_an_undeclared_scale_of_penalties_has_no_lower_bound_for_a_failed_row():
    def penalty(row, letter):
        return -int(letter)

    assert evaluate("13", score=penalty)[1].lower_bound == -2
    assert evaluate("13f", score=penalty)[1].lower_bound is None


@pytest.mark.parametrize(
    ("seed", "proposal"), [("uu10", "1110"), ("f110", "u110"), ("8899", "99f9")]
)
def test_a_row_without_a_score_does_not_pick_the_winner(seed, proposal):
    assert optimize(seed * 2, proposal * 2).best_id == 0


def test_a_results_figures_cover_the_same_rows():
    result = optimize("u100" + "1u00", "0111" + "1ff1")
    assert (result.seed_score, result.best_score) == (1 / 3, 1)
    assert (result.test_seed_score, result.test_score, result.test_gain) == (1 / 3, 2 / 3, 1 / 3)
    assert "0.333 -> 0.667 on 3 test rows" in str(result)
    assert "0.333 (3 measured) -> 1.000 on 3 validation rows" in str(result)


def test_a_winner_that_the_test_shows_to_be_worse_is_not_handed_back(tmp_path):
    live = []
    texts = "0" * 20 + "1" * 20, "1" * 25 + "0" * 15
    result = optimize(*texts, run_dir=tmp_path, reporters=[live.append])
    assert (result.best_id, result.best_candidate, result.audit) == (0, {"text": texts[0]}, None)
    assert (result.best_score, result.test_score, result.test_gain) == (0, 1, 0)
    assert result.rejected_winner == textopt.RejectedWinner(1, 0.25, -0.75)
    for shown in (str(result), result.report().read_text("utf-8")):
        assert "worse than the seed" in shown and "1.000 for the seed and 0.250 for #1" in shown
    assert textopt.load_run(tmp_path) == result == optimize(*texts, run_dir=tmp_path)
    for told in (live, replay_run(tmp_path)):
        tested = [(e.score, e.is_winner) for e in told if isinstance(e, events.CandidateTested)]
        assert tested == [(1, True), (0.25, False)]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_no_optimizer_hands_back_a_worse_winner(task, optimizer):
    others = [row | {"expected": "unknown"} for row in task.rows(64, 100)]
    result = run(task, optimizer=optimizer(), test_set=others, max_metric_calls=200)
    assert result.rejected_winner.test_gain.high < 0
    assert result.best_candidate == task.seed_candidate


def test_the_interval_uses_the_groups_that_the_split_found(tmp_path):
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghij", k=8)) for _ in range(2000)]
    documents = [" ".join(rng.sample(words, 30)) for _ in range(24)]
    rows = [{"doc": doc, "n": d, "ask": n} for d, doc in enumerate(documents) for n in range(4)]
    adapter = textopt.FunctionAdapter(scripted, read)
    options = {"adapter": adapter, "optimizer": Given(text="1"), "max_metric_calls": 200}
    options |= {"seed_candidate": {"text": "0"}, "training_set": rows}
    found, resumed = (textopt.optimize(**options, run_dir=tmp_path).test_gain for _ in range(2))
    named = textopt.optimize(**options, group_by="doc").test_gain
    assert found.interval == resumed.interval == named.interval
    found, named = (
        textopt.evaluate({"text": "011"}, adapter=adapter, rows=rows, group_by=key)["candidate"]
        for key in (None, "doc")
    )
    assert found.interval == named.interval


def test_an_interrupted_resume_does_not_hand_back_a_winner_shown_to_be_worse(monkeypatch):
    texts, validate = ("0" * 20 + "1" * 20, "1" * 20 + "0" * 20), Given.search

    async def interrupted(self, search):
        await validate(self, search)
        await search.evaluate(search.seed, search.training)
        signal.raise_signal(signal.SIGINT)
        for repeat in range(1, 100):
            await asyncio.sleep(0.01)
            await search.evaluate(search.seed, search.training, repeat=repeat)

    first = optimize(*texts, run_dir="run")
    monkeypatch.setattr(Given, "search", interrupted)
    resumed = optimize(*texts, run_dir="run")
    assert (resumed.stop_reason, resumed.best_id) == ("interrupted", 0)
    assert resumed.rejected_winner == first.rejected_winner
