import pytest

import textopt_core as textopt
from helpers import run
from textopt_core.optimizers.gepa.population import Frontier
from textopt_core.testing import KeywordTask


def test_the_frontier_weighs_wins_and_drops_the_dominated():
    scores = {"seed": [1, 0, 0, 0], "broad": [1, 1, 1, 0], "niche": [0, 0, None, 1]}
    frontier = Frontier(lambda name: sum(filter(None, scores[name])))
    for name, row in scores.items():
        frontier.add(name, row)
    assert frontier.weights() == {"broad": 3, "niche": 1}


def two_texts(task, **settings):
    async def system(candidate, datum):
        half = "front" if datum["expected"] in ("billing", "shipping") else "back"
        return task.answer(candidate[half], {}, datum["text"])

    seed = {"front": "Route.", "back": "Route too."}
    optimizer = textopt.GepaOptimizer(minibatch_size=1, **settings)
    return [
        run(task, run=system, seed_candidate=seed, demo_components=[], optimizer=optimizer, seed=n)
        for n in range(5)
    ]


def test_lineages_that_improved_different_components_are_merged():
    task = KeywordTask()

    def forgetful(prompt):  # each child trades a rule for another, so lineages branch
        return "\n".join(task.revise(prompt).split("\n")[-2:-1])

    task.reflect = forgetful
    merges = [(r, c) for r in two_texts(task) for c in r.candidates if c.source == "merge"]
    assert merges
    for result, child in merges:
        first, second = (result.candidates[parent].texts for parent in child.parents)
        assert child.texts not in (first, second)
        assert all(text in (first[name], second[name]) for name, text in child.texts.items())
    assert not any(c.source == "merge" for r in two_texts(task, merge=False) for c in r.candidates)


def test_components_take_turns(task):
    seed = {"system": "Route.", "tone": "Be kind.", "demos": ""}
    run(task, seed_candidate=seed, optimizer=textopt.GepaOptimizer(max_reflection_calls=4))
    assert ["(tone)" in prompt for prompt in task.prompts] == [False, True, False, True]


def test_rejected_proposals_are_remembered_and_never_validated(task):
    prompts = []

    def useless(prompt):
        prompts.append(prompt)
        return f"Attempt {len(prompts)}."

    optimizer = textopt.GepaOptimizer(max_reflection_calls=5, max_records=2)
    result = run(task, reflect=useless, optimizer=optimizer)
    assert [f"Attempt {n}." in prompts[-1] for n in range(1, 5)] == [False, True, True, True]
    assert prompts[-1].count("### Run") == 2
    assert {record.status for record in result.candidates[1:]} == {"rejected"}
    assert result.stop_reason == "max_reflection_calls"


def test_a_strong_seed_still_shows_failures_and_the_run_ends_when_none_are_left(task):
    known = [row for row in task.rows(8) if "freeze" not in row["text"]]
    rules = [f"Send {row['text'].split()[-1]} tickets to {row['expected']}." for row in known]
    result = run(task, seed_candidate={"system": "\n".join(rules), "demos": ""})
    assert all("about freeze belongs" in prompt for prompt in task.prompts)
    assert (result.best_score, result.stop_reason) == (1, "no_failures")


def test_settings_are_checked_at_construction():
    with pytest.raises(textopt.SetupError, match=r"minibatch_size .* not 0"):
        textopt.GepaOptimizer(minibatch_size=0)
