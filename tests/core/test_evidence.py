"""What a reflection reads."""

import pytest

import textopt_core as textopt
from textopt_core.engine.reflection.evidence import render_records
from textopt_core.testing import KeywordTask


def first_prompt(task, **changes):
    textopt.optimize(**task.options(frozen=["demos"], max_metric_calls=60, **changes))
    return task.prompts[0]


@pytest.mark.parametrize("optimizer", [None, textopt.GepaOptimizer()])
@pytest.mark.parametrize("as_turns", [False, True])
def test_a_long_row_keeps_its_beginning_and_its_end(optimizer, as_turns):
    task = KeywordTask()
    for n, row in enumerate(task.training_set):
        parts = ["Opening.", *(f"Filler {n} {k} " * 20 for k in range(300)), "Closing."]
        row["thread"] = parts if as_turns else " ".join(parts)
    runs = first_prompt(task, optimizer=optimizer).split("### Run")[1:]
    assert len(runs) >= 3 and all("Opening." in run and "Closing." in run for run in runs)


def test_the_part_of_a_long_row_that_holds_the_answer_is_kept():
    text = f"{'a ' * 3_000}signed by Acme Ltd on Monday {'b ' * 3_000}"
    shown = render_records([{"Input": text, "Reference answer": "Acme Ltd"}], 600)
    assert "signed by Acme Ltd on Monday" in shown and len(shown) <= 600


def test_a_shared_context_is_shown_once_for_the_rows_and_once_for_the_runs():
    task, context = KeywordTask(training=100), "The handbook says much. " * 200
    for row in task.training_set:
        row["context"] = context
    prompt = first_prompt(task)
    assert prompt.count(context) == 2 and prompt.count(" => ") >= 75


def test_reflection_is_told_the_model_and_the_other_texts(task):
    @textopt.calls_model("tiny-1b")
    async def run(candidate, row):
        return await task.run(candidate, row)

    seed = task.seed_candidate | {"tool": "Looks up a parcel."}
    prompt = first_prompt(task, run=run, seed_candidate=seed)
    assert prompt.split("```")[1].strip() == "Route the ticket."
    assert "tiny-1b" in prompt and "Looks up a parcel." in prompt


def test_reflection_is_shown_the_context_of_a_component(task):
    class WithSchema(textopt.FunctionAdapter):
        def components(self, seed):
            return {"system": textopt.Component(context="The output schema is Ticket.")}

    adapter = WithSchema(task.run, task.score)
    options = {"seed_candidate": {"system": "Route."}, "demo_components": None}
    textopt.optimize(**task.options(adapter=adapter, **options))
    assert task.prompts and all("The output schema is Ticket." in each for each in task.prompts)
