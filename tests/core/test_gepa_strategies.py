import pytest

import textopt_core as textopt
from helpers import codes, run
from textopt_core.testing import KeywordTask


def gepa(task, options=None, **settings):
    return run(task, optimizer=textopt.GepaOptimizer(**settings), **options or {})


def scripted(table, objectives=None, seed=0, **settings):
    """Proposes the table's texts in order. Each has its four validation scores there.

    On training rows a later text always scores higher, so every child is accepted.
    """
    texts = list(table)
    replies = iter(texts[1:])

    async def system(candidate, row):
        return candidate["system"] or texts[0]

    async def score(row, text):
        value = table[text][row] if row < 4 else texts.index(text) / 100
        return textopt.Score(value, objectives=(objectives or {}).get(text))

    return textopt.optimize(
        seed_candidate={"system": ""},
        adapter=textopt.FunctionAdapter(system, score),
        training_set=range(4, 10),
        validation_set=range(4),
        reflect=lambda prompt: next(replies),
        optimizer=textopt.GepaOptimizer(max_reflection_calls=len(texts) - 1, **settings),
        score_range=(0, 1),
        max_metric_calls=200,
        concurrency=1,
        seed=seed,
        run_dir=None,
    )


TABLE = {
    "seed": [0, 0, 0, 0],
    "broad": [1, 1, 0.5, 0],
    "middle": [0, 0.5, 1, 0],
    "niche": [0, 0, 0, 1],
    "last": [0, 0, 0, 0],
}


@pytest.mark.parametrize(
    ("settings", "parents"),
    [
        ({"candidate_selector": "pareto"}, {1, 2, 3}),
        ({"candidate_selector": "current_best"}, {1}),
        ({"candidate_selector": "top_k_pareto", "top_k": 2}, {1, 2}),
        ({"candidate_selector": "epsilon_greedy", "epsilon": 0}, {1}),
        ({"candidate_selector": "epsilon_greedy", "epsilon": 1}, {0, 1, 2, 3}),
        ({"candidate_selector": lambda scores, wins, rng: min(scores, key=scores.get)}, {0}),
    ],
)
def test_each_selector_draws_from_its_own_parents(settings, parents):
    results = [scripted(TABLE, seed=seed, **settings) for seed in range(16)]
    assert {result.candidates[4].parents[0] for result in results} == parents


@pytest.mark.parametrize(
    ("kind", "frontier"), [("instance", [1]), ("objective", [2]), ("hybrid", [1, 2])]
)
def test_the_frontier_is_over_rows_objectives_or_both(kind, frontier):
    table = {"seed": [0] * 4, "right": [1] * 4, "brief": [0.5] * 4}
    objectives = {"seed": {"brevity": 0}, "right": {"brevity": 0}, "brief": {"brevity": 1}}
    assert scripted(table, objectives, frontier_type=kind).pareto_frontier == frontier


def test_a_frontier_of_objectives_says_when_there_are_none():
    assert "no_objectives" in codes(scripted(TABLE, frontier_type="objective"))


def test_the_lower_bound_prefers_a_steady_candidate_to_a_slightly_higher_mean():
    table = {"seed": [0] * 4, "erratic": [1, 1, 0, 0.1], "steady": [0.5] * 4}
    assert scripted(table).best_id == 1
    assert scripted(table, val_evaluation_policy="lower_bound").best_id == 2


def test_subsampling_sweeps_only_children_that_keep_up_with_the_leader():
    table = {"seed": [0.5] * 4, "worse": [0.2] * 4, "better": [0.9] * 4}
    result = scripted(table, val_evaluation_policy="subsampled", val_sample_size=1)
    assert [len(record.scores) for record in result.candidates] == [4, 0, 4]
    assert result.best_id == 2


def test_best_outputs_come_from_whichever_candidate_won_the_row():
    result = scripted(TABLE, track_best_outputs=True)
    assert [best["output"] for best in result.best_outputs] == ["broad", "broad", "middle", "niche"]
    assert result.metric_calls == scripted(TABLE).metric_calls


def test_the_permutation_test_refuses_a_lead_on_too_few_rows(task):
    # One reflection fixes two keywords, so two of these eight rows: p = 1/4.
    def one_of_each(rows, size, rng):
        yield rows[:8]

    def fate(**settings):
        result = gepa(task, batch_sampler=one_of_each, **settings)
        assert result.stop_reason == "no_more_batches"
        return result.candidates[1].status

    assert fate(acceptance="paired_permutation", alpha=0.2) == "rejected"
    assert fate(acceptance="paired_permutation", alpha=0.25) == "validated"
    assert fate(acceptance=lambda gains: sum(gains) > 2) == "rejected"


@pytest.mark.parametrize(("selection", "swept"), [("all", 4), ("best", 1), (2, 2)])
def test_several_proposals_a_step_each_get_a_framing_and_some_are_kept(task, selection, swept):
    result = gepa(
        task,
        proposals_per_iteration=4,
        proposal_selection=selection,
        reflection_strategies=textopt.diverse_reflection_strategies(),
        max_iterations=1,
    )
    assert len({prompt.split("\n\n")[-3] for prompt in task.prompts}) == 4
    assert sum(record.status == "validated" for record in result.candidates[1:]) == swept


def test_the_best_proposal_is_the_one_that_gained_most():
    table = {"seed": [0] * 4, "small gain": [1] * 4, "large gain": [0.5] * 4}
    assert scripted(table, proposals_per_iteration=2, proposal_selection="best").best_id == 2


@pytest.mark.parametrize(
    ("selector", "changed"),
    [("all", ["system", "tone"]), (lambda parent, outcomes, names: names[-1:], ["tone"])],
)
def test_the_component_selector_says_what_one_child_changes(task, selector, changed):
    seed = {"system": "Route.", "tone": "Be kind.", "demos": ""}

    async def system(candidate, datum):
        return task.answer(candidate["system"] + candidate["tone"], {}, datum["text"])

    options = {"seed_candidate": seed, "run": system}
    result = gepa(task, options, component_selector=selector, max_iterations=1)
    assert [n for n, text in result.candidates[1].texts.items() if text != seed[n]] == changed


def test_a_wide_step_keeps_to_the_cap_on_reflections(task):
    assert gepa(task, proposals_per_iteration=3, max_reflection_calls=4).reflection_calls == 4


def test_the_demo_proposer_needs_no_reflection_model(task):
    async def unsteady(candidate, datum):
        is_easy = int(datum["text"].split("#")[1].split(":")[0]) < 16
        return datum["expected"] if is_easy else await task.run(candidate, datum)

    options = {"run": unsteady, "reflect": None}
    result = gepa(task, options, propose_demos=True, max_demos=3, minibatch_size=8)
    assert result.test_gain > 0 and result.reflection_calls == 0
    blocks = [textopt.parse_demos(record.texts["demos"]) for record in result.candidates]
    assert max(map(len, blocks)) == 3
    answers = {row["text"]: row["expected"] for row in task.training_set}
    assert all(answers[demo.input["text"]] == demo.output for block in blocks for demo in block)


def test_the_demo_proposer_says_when_it_found_none(task):
    result = gepa(task, {"reflect": None}, propose_demos=True, demo_min_score=2)
    assert {"empty_harvest", "no_proposals"} <= set(codes(result))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"acceptance": "paired_permutation", "alpha": 0.05, "minibatch_size": 4}, "at least 5"),
        ({"alpha": 0}, "alpha"),
        ({"proposal_selection": 0}, "proposal_selection"),
        ({"candidate_selector": "best"}, "'current_best'"),
        ({"epsilon": 2}, "epsilon"),
        ({"reflection_strategies": []}, "reflection_strategies"),
        ({"val_sample_size": 5}, "subsampled"),
        ({"val_evaluation_policy": min}, "ValidationPolicy"),
        ({"propose_demos": True, "max_demos": 0}, "max_demos"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_construction(settings, cause):
    with pytest.raises(textopt.SetupError, match=cause):
        textopt.GepaOptimizer(**settings)


def test_the_default_minibatch_grows_to_what_alpha_needs():
    task = KeywordTask()
    gepa(task, acceptance="paired_permutation", alpha=0.05, max_iterations=1)
    assert task.prompts[0].count("### Run") == 5
    with pytest.raises(textopt.SetupError, match="minibatch of 5"):
        gepa(KeywordTask(training=4), acceptance="paired_permutation", alpha=0.05)


def test_a_sample_on_which_the_seed_has_no_score_does_not_end_the_search(task):
    async def patchy(row, output):
        is_skipped = row in task.validation_set and row != task.validation_set[0]
        return None if is_skipped else await task.score(row, output)

    settings = {"val_evaluation_policy": "subsampled", "val_sample_size": 1, "max_iterations": 2}
    assert gepa(task, {"score": patchy}, **settings).stop_reason == "max_iterations"


def test_a_selector_that_returns_no_candidate_is_named():
    with pytest.raises(ValueError, match="candidate_selector must return"):
        scripted(TABLE, candidate_selector=lambda scores, wins, rng: 0)


def test_a_policy_of_ones_own_rates_the_winner():
    table = {"seed": [0] * 4, "erratic": [1, 1, 1, 0], "steady": [0.5] * 4}
    policy = textopt.ValidationPolicy(merit=min)
    assert scripted(table, val_evaluation_policy=policy).best_id == 2


def test_no_policy_picks_a_winner_whose_mean_is_under_the_seeds():
    table = {"seed": [1, 1, 1, 0], "steady": [0.5] * 4}
    assert scripted(table, val_evaluation_policy=textopt.ValidationPolicy(merit=min)).best_id == 0


def test_a_policy_of_ones_own_screens_on_its_rows_and_rates_on_all():
    table = {
        "seed": [0.5, 0, 0, 0],
        "trails": [0.4, 1, 1, 1],
        "erratic": [0.6, 1, 1, 0],
        "steady": [0.6, 0.5, 0.5, 0.5],
    }
    policy = textopt.ValidationPolicy(sample=lambda rows, rng: rows[:1], merit=min)
    result = scripted(table, val_evaluation_policy=policy)
    assert [len(record.scores) for record in result.candidates] == [4, 0, 4, 4]
    assert (result.best_id, result.best_score) == (3, pytest.approx(0.525))


@pytest.mark.parametrize("sample", [lambda rows, rng: [], lambda rows, rng: [rows[0].datum]])
def test_a_sample_of_anything_but_its_rows_is_named(sample):
    with pytest.raises(ValueError, match="sample must return some of the rows"):
        scripted(TABLE, val_evaluation_policy=textopt.ValidationPolicy(sample=sample))
