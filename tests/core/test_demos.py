import asyncio
from collections import Counter

import pytest

import textopt_core as textopt
from helpers import codes, run
from textopt_core.testing import try_adapter


def bootstrap(task, options=None, **settings):
    optimizer = textopt.BootstrapSearchOptimizer(**settings)
    return run(task, optimizer=optimizer, reflect=None, **options or {})


def demos_of(record, name="demos"):
    return textopt.parse_demos(record.texts[name])


def test_labelled_demos_are_balanced_and_harvested_ones_were_right(task):
    rows = task.training_set + [task.rows(1, 800 + 8 * n)[0] for n in range(60)]
    result = bootstrap(task, {"training_set": rows}, candidates=2)
    by_source = {record.source: record for record in result.candidates}
    assert list(by_source) == ["seed", "labels", "harvest", "mixed"]
    assert list(Counter(d.output for d in demos_of(by_source["labels"])).values()) == [2] * 4
    assert all("invoice" in d.input["text"] for d in demos_of(by_source["harvest"]))
    assert by_source["labels"].details == {"demos": 8}


def test_zero_shot_stays_in_the_running_when_the_seed_has_demos(task):
    misleading = textopt.format_demos([textopt.Demo({"text": "an invoice"}, "bugs")])
    result = bootstrap(
        task, {"seed_candidate": {"system": "Route.", "demos": misleading}}, max_demos=0
    )
    assert [record.source for record in result.candidates] == ["seed", "zero_shot"]
    assert result.best_candidate["demos"] == ""


def test_a_threshold_of_zero_is_zero_and_an_empty_harvest_says_so(task):
    lax = bootstrap(task, candidates=0, demo_min_score=0, max_labeled_demos=0)
    assert "unknown" in [demo.output for demo in demos_of(lax.candidates[1])]
    assert "empty_harvest" in codes(bootstrap(task, candidates=0, demo_min_score=2))


@pytest.mark.parametrize(("goal", "sources"), [(0.1, ["seed"]), (0.5, ["seed", "labels"])])
def test_nothing_is_paid_for_once_stop_at_score_is_reached(task, goal, sources):
    result = bootstrap(task, stop_at_score=goal)
    assert [record.source for record in result.candidates] == sources
    assert (result.stop_reason, result.metric_calls) == ("stop_at_score", 16 * len(sources))


def test_no_demos_are_harvested_for_a_system_that_never_reads_them(task):
    result = bootstrap(
        task, {"run": lambda texts, row: task.answer(texts["system"], {}, row["text"])}
    )
    assert (result.stop_reason, result.metric_calls) == ("nothing_to_change", 16)
    assert "unused_components" in codes(result) and "empty_harvest" not in codes(result)


def test_gold_output_gives_the_labels(task):
    result = bootstrap(task, {"gold_output": lambda row: "bugs"}, candidates=0)
    assert {demo.output for demo in demos_of(result.candidates[1])} == {"bugs"}


def test_without_a_place_for_demos_the_search_is_refused(task):
    with pytest.raises(textopt.SetupError, match="demo_components="):
        bootstrap(task, {"demo_components": []})


@pytest.fixture
def pipeline(task):
    def route(instruction, keyword, row, demos):
        assert "expected" not in row
        return task.answer(instruction, {d.input: d.output for d in demos}, keyword)

    modules = [
        textopt.Module("find", lambda text, row, _, demos: row["text"].split()[-1], demos="found"),
        textopt.Module("route", route, demos="routed"),
    ]
    return {
        "adapter": textopt.PipelineAdapter(modules, task.score),
        "seed_candidate": {"find": "Find it.", "route": "Route it.", "found": "", "routed": ""},
        "demo_components": None,
    }


def test_each_module_of_a_pipeline_reflects_on_its_own_step(task, pipeline):
    assert run(task, **pipeline).best_score == 1
    routing = [prompt for prompt in task.prompts if "(route)" in prompt]
    assert routing and not any("Ticket #" in prompt for prompt in routing)
    assert "Ticket #" in task.prompts[0]


def test_labels_go_only_to_the_final_step_and_harvests_to_every_step(task, pipeline):
    labels, harvest = bootstrap(task, pipeline, candidates=0).candidates[1:]
    assert demos_of(labels, "found") == []
    assert all(demo.input.isalpha() for demo in demos_of(labels, "routed"))
    assert {demo.output for demo in demos_of(harvest, "found")} == {"invoice"}
    assert demos_of(harvest, "routed")[0] == textopt.Demo("invoice", "billing")


def test_a_metric_can_read_the_steps():
    modules = [textopt.Module("a", lambda *_: "x"), textopt.Module("b", lambda *_: "y")]
    adapter = textopt.PipelineAdapter(modules, lambda datum, output, steps: len(steps))
    rollout = try_adapter(adapter, {"a": "", "b": ""}, {"text": "t"})
    assert (rollout.score.value, rollout.steps[1]) == (2, textopt.Step("b", "x", "y"))


def test_a_step_is_recorded_as_it_was_when_modules_fill_in_one_dict(task):
    rows_seen = []

    def filling(field):
        def fill(instruction, state, row):
            rows_seen.append(dict(row))
            state[field] = instruction
            return state

        return textopt.Module(field, fill)

    adapter = textopt.PipelineAdapter([filling("plan"), filling("answer")], lambda row, out: 1)
    plan, answer = try_adapter(adapter, {"plan": "p", "answer": "a"}, {"text": "t"}).steps
    assert (plan.input, plan.output) == ({"text": "t"}, {"text": "t", "plan": "p"})
    assert answer.input == plan.output and rows_seen == [{"text": "t"}] * 2


@pytest.mark.parametrize("modules", [[], [print], [textopt.Module("a", "Plan it.")]])
def test_a_pipeline_of_anything_but_modules_is_refused(task, modules):
    with pytest.raises(textopt.SetupError, match="Module"):
        textopt.PipelineAdapter(modules, task.score)


def test_try_adapter_works_inside_a_running_loop(task):
    async def notebook():
        adapter = textopt.FunctionAdapter(task.run, task.score)
        return try_adapter(adapter, task.seed_candidate, task.training_set[0])

    assert asyncio.run(notebook()).output == "billing"
