import os
import random
import re
import subprocess
import sys

import pytest

import textopt_core as textopt
from textopt_core.testing import KeywordTask, ProviderError

NO_DEMOS = {"frozen": ["demos"]}


def race(task, **changes):
    return textopt.optimize(**task.options(**changes))


def current(prompt):
    return prompt.split("```")[1].strip()


def labelled_rows(prompt):
    return re.findall(r'^"(Ticket #\d+: my (\w+))" => (\w+)$', prompt, re.MULTILINE)


def reader(task):
    """A strong reflection model, which learns every rule from the labelled rows."""

    def reflect(prompt):
        task.prompts.append(prompt)
        rules = {f"Send {word} tickets to {to}." for _, word, to in labelled_rows(prompt)}
        return "\n".join(["```", current(prompt), *sorted(rules), "```"])

    return reflect


def test_it_is_the_default_and_stops_when_no_row_fails(task):
    result = race(task, max_metric_calls=1000, **NO_DEMOS)
    assert (result.optimizer, result.test_score) == ("RacingOptimizer", 1)
    assert result.stop_reason == "no_failures" and result.metric_calls < 500


def test_reading_the_labels_takes_no_rollouts():
    task = KeywordTask(training=300)
    result = race(task, reflect=reader(task), max_metric_calls=40, **NO_DEMOS)
    assert (result.test_score, result.reflection_calls) == (1, 1)
    assert len(labelled_rows(task.prompts[0])) > 200


def marks_examples(prompt):
    return f"```\n{current(prompt)}\nExamples:\n<<EXAMPLES>>\nEnd.\n```"


def inline_run(rows=300, text="Ticket #{n}: my {word}", **changes):
    """The system answers as an example with the same last word does."""
    task, asked = KeywordTask(training=rows), []
    for n, row in enumerate(task.training_set):
        row["text"] = text.format(n=n, word=row["text"].split()[-1])

    def run(candidate, datum):
        asked.append((candidate["system"], datum["text"]))
        found = re.search(rf"{datum['text'].split()[-1]}\n=> (\w+)", candidate["system"])
        return found[1] if found else "unknown"

    options = {"run": run, "reflect": marks_examples, "max_metric_calls": 150, **NO_DEMOS}
    return race(task, **options | changes), asked


def test_with_no_place_for_demos_a_draft_can_hold_real_rows():
    result, asked = inline_run()
    winner = result.best_candidate["system"]
    assert result.test_score == 1 and winner.endswith("End.") and "<<" not in winner
    assert winner.count("\n=> ") == result.audit.quoted_rows == 48
    assert not any(f"{text}\n=>" in prompt for prompt, text in asked)


def test_a_pipeline_gets_inline_rows_too():
    task = KeywordTask(training=300)

    def stage(instruction, given, row):
        return "".join(re.findall(rf"{given['text'].split()[-1]}\n=> (\w+)", instruction)[:1])

    adapter = textopt.PipelineAdapter([textopt.Module("system", stage)], textopt.ExactMatch())
    result = textopt.optimize(
        seed_candidate={"system": "Route."},
        adapter=adapter,
        training_set=task.training_set,
        reflect=marks_examples,
        max_metric_calls=200,
    )
    assert result.test_score == 1


def test_the_second_draft_gets_its_turn_if_the_first_fails_validation():
    task, drafts = (
        KeywordTask(training=300, validation=30),
        iter(["overfits", "is sound", "is bad"]),
    )
    training = {row["text"] for row in task.training_set}

    def run(candidate, datum):
        text, number = candidate["system"], int(re.search(r"\d+", datum["text"])[0])
        is_right = (
            number % 4 if "sound" in text else "overfits" in text and datum["text"] in training
        )
        return datum["expected"] if is_right or number % 8 == 1 else "unknown"

    def reflect(prompt):
        return f"```\n{current(prompt)}\nIt {next(drafts, 'is bad')}.\n```"

    result = race(task, run=run, reflect=reflect, max_metric_calls=300, concurrency=1, **NO_DEMOS)
    assert "sound" in result.best_candidate["system"] and result.test_gain > 0.5


def test_inline_rows_fit_max_length_and_hold_no_personal_data():
    result, _ = inline_run(text="I am jo{n}@corp.io: my {word}", max_length=900)
    winner = result.best_candidate["system"]
    assert 800 < len(winner) <= 900 and "@corp.io" not in winner


def test_a_place_for_demos_gets_the_rows_instead():
    task = KeywordTask(training=300)
    race(task, reflect=reader(task), max_metric_calls=200)
    assert task.prompts and not any("<<EXAMPLES>>" in prompt for prompt in task.prompts)


def test_a_rare_class_is_read_however_many_rows_there_are():
    task = KeywordTask(training=20_000)
    task.training_set[7_000:7_008] = [
        {"text": f"Ticket #{n}: my dragon", "expected": "myths"} for n in range(7_000, 7_008)
    ]
    race(task, reflect=reader(task), max_metric_calls=40, **NO_DEMOS)
    assert "myths" in {label for *_, label in labelled_rows(task.prompts[0])}
    assert len(task.prompts[0]) < 55_000


def test_drafts_have_different_briefs_and_race_on_rows_that_none_has_read():
    task, raced = KeywordTask(training=300), []

    def note(event):
        if isinstance(event, textopt.events.RolloutFinished) and event.phase == "race":
            raced.append((event.iteration, event.outcome.row.datum["text"]))

    def reflect(prompt):
        task.prompts.append(prompt)
        return f"{current(prompt)}\nDraft {len(prompt)}."

    race(task, reflect=reflect, reporters=[note], **NO_DEMOS)
    first = {text for iteration, text in raced if iteration == 1}
    assert len(set(task.prompts[:3])) == 3 and len(first) >= 32
    assert not any(f'{text}"' in prompt for text in first for prompt in task.prompts[:3])


def test_without_reference_answers_it_reads_dozens_of_rollouts():
    task = KeywordTask(training=300)
    answers = {row["text"]: row.pop("expected") for row in task.training_set + task.validation_set}

    async def score(row, output):
        return await task.score(row | {"expected": answers[row["text"]]}, output)

    assert race(task, score=score, test_set=None, **NO_DEMOS).best_score > 0.5
    assert task.prompts[0].count("### Run") >= 48


def test_of_equal_drafts_the_shorter_wins(task):
    read = reader(task)

    def reflect(prompt):
        padding = "" if "decision procedure" in prompt else f"\nThink hard, {len(prompt)} times."
        return read(prompt).removesuffix("\n```") + padding + "\n```"

    result = race(task, reflect=reflect, **NO_DEMOS)
    assert result.test_score == 1 and "Think hard" not in result.best_candidate["system"]


def test_a_revision_is_told_what_the_last_one_broke(task):
    def reflect(prompt):
        task.prompts.append(prompt)
        if len(task.prompts) <= 3:
            return f"{current(prompt)}\nSend parcel tickets to shipping."
        word, to = re.search(r"about (\w+) belongs in (\w+)", prompt).groups()
        harm = "Send parcel tickets to bugs. Send invoice tickets to bugs."
        return f"{current(prompt)}\nSend {word} tickets to {to}.\n{harm}"

    result = race(task, reflect=reflect, **NO_DEMOS)
    assert "to bugs" not in result.best_candidate["system"]
    assert re.search(r"(?s)undone.*\+Send parcel tickets to bugs.*my invoice", task.prompts[4])


def test_a_rule_that_a_revision_forgets_to_copy_stays(task):
    def forgetful(prompt):
        lines = task.revise(prompt).split("\n")
        return "\n".join(lines[:3] + lines[3 + ("Send" in current(prompt)) :])

    assert race(task, reflect=forgetful, max_metric_calls=800, **NO_DEMOS).test_score == 1


def test_a_long_text_is_revised_by_diff(task):
    seed = "\n".join(f"Policy {n} has nothing to do with tickets." for n in range(100))

    def reflect(prompt):
        assert "```diff" in prompt
        rules = {f"+Send {word} tickets to {to}." for _, word, to in labelled_rows(prompt)}
        return "\n".join(["```diff", "@@", f" {seed.splitlines()[9]}", *sorted(rules), "```"])

    result = race(task, seed_candidate={"system": seed, "demos": ""}, reflect=reflect, **NO_DEMOS)
    lines = result.best_candidate["system"].splitlines()
    assert result.test_score == 1 and lines[:10] + lines[18:] == seed.splitlines()


@pytest.mark.parametrize("optimizer", [None, textopt.GepaOptimizer(minibatch_size=100)])
def test_evidence_that_overflows_the_models_context_is_narrowed(optimizer, tmp_path):
    task, refused = KeywordTask(training=2_000), []

    async def small(prompt):
        if len(prompt) > 5_000:
            refused.append(prompt)
            raise ProviderError(400, "This model's maximum context length is 1,024 tokens.")
        return await task.reflect(prompt)

    options = {"reflect": small, "optimizer": optimizer, "run_dir": tmp_path, **NO_DEMOS}
    result = race(task, **options)
    assert result.test_gain > 0 and 0 < len(refused) <= 12
    paid = len(refused), len(task.prompts)
    assert race(task, **options) == result and (len(refused), len(task.prompts)) == paid


def test_a_reflection_model_that_always_refuses_ends_the_run_and_a_resume_reads_widely(tmp_path):
    task = KeywordTask(training=300)

    def broken(prompt):
        raise ProviderError(400, "Unknown parameter.")

    with pytest.raises(textopt.RunError, match="Unknown parameter"):
        race(task, reflect=broken, run_dir=tmp_path, **NO_DEMOS)
    race(task, reflect=reader(task), run_dir=tmp_path, **NO_DEMOS)
    assert len(labelled_rows(task.prompts[0])) > 200


def test_with_nothing_to_gain_the_seed_mostly_comes_back(task):
    async def run(candidate, row):
        return random.Random(f"{candidate['system']} {row['text']}").random() < 0.7

    async def score(row, output):
        return output

    results = [race(task, run=run, score=score, seed=n, **NO_DEMOS) for n in range(20)]
    assert sum(result.best_id == 0 for result in results) > 10
    assert not any(result.test_gain.significant for result in results)


def test_a_perfect_seed_costs_no_reflection(task):
    result = race(task, score=lambda datum, output: True)
    assert (result.reflection_calls, result.stop_reason) == (0, "no_failures")


def test_graded_noisy_scores_without_feedback():
    task, noise = KeywordTask(), random.Random(0)

    async def score(datum, output):
        return 50 * (output == datum["expected"]) + noise.gauss(-80, 3)

    assert race(task, score=score, reflect=reader(task), **NO_DEMOS).test_gain > 35


@pytest.mark.parametrize("rows", [10, 100_000])
def test_few_rows_and_many(rows):
    task = KeywordTask(training=rows, validation=8)
    assert race(task, max_metric_calls=200).test_score >= 7 / 8


def test_without_a_reflection_model_it_searches_demos_alone(task):
    result = race(task, reflect=None)
    assert result.best_candidate["system"] == task.seed_candidate["system"]
    assert result.test_score == 1
    with pytest.raises(textopt.SetupError, match="nothing to search"):
        race(task, reflect=None, **NO_DEMOS)


def test_the_first_demos_are_balanced_and_within_their_size():
    task = KeywordTask(training=400)
    for row in task.training_set:
        row["text"] += " and more" * 50
    result = race(task, reflect=None, max_metric_calls=60)
    labels = [demo.output for demo in textopt.parse_demos(result.candidates[1].texts["demos"])]
    assert 4_000 < len(result.candidates[1].texts["demos"]) <= 6_000
    assert {labels.count(label) for label in labels} <= {2, 3} and len(set(labels)) == 4


def test_the_result_does_not_depend_on_the_processs_hash_seed():
    code = (
        "import textopt_core as t, textopt_core.testing as s\n"
        "print(t.optimize(**s.KeywordTask().options(frozen=['demos'])).candidates)"
    )
    runs = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    }
    assert len(runs) == 1
