import pickle
import uuid
from collections import Counter

import pytest
from autoevals import ExactMatch, Levenshtein
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langsmith import Client
from langsmith.anonymizer import create_anonymizer
from langsmith.evaluation import EvaluationResult, RunEvaluator, run_evaluator

import textopt_core as textopt
from helpers import codes, run, splits
from textopt_core.testing import KeywordTask, try_adapter
from textopt_langchain import optimize_runnable
from textopt_langsmith import LangSmithReporter, as_metric, push_prompt, read_dataset
from tracker_servers.langsmith_server import now


def examples(rows, **more):
    return [
        {"inputs": {"text": r["text"]}, "outputs": {"queue": r["expected"]}, **more} for r in rows
    ]


def brief(task, **options):
    result = run(task, max_metric_calls=60, reporters=[LangSmithReporter("triage")], **options)
    assert "reporter_failed" not in codes(result)
    return result


def scored(score, row, output="billing", **options):
    adapter = textopt.FunctionAdapter(lambda texts, row: output, score, **options)
    return try_adapter(adapter, {"system": ""}, row).score


def test_ten_candidates_of_a_hundred_rows_take_at_most_fifty_requests(smith, capsys):
    class Ten(textopt.GepaOptimizer):
        async def search(self, search):
            search.warn("late", "so that every experiment needs an update")
            texts = [{"system": f"Route it, take {n}."} for n in range(9)]
            await search.validate(*[search.derive([search.seed], t, "listed") for t in texts])

    task = KeywordTask(validation=100, test=100)
    options = {"score": [ExactMatch, Levenshtein], "max_metric_calls": 1000, "optimizer": Ten()}
    run(task, reporters=[LangSmithReporter(dataset="ticket-triage")], **options)
    assert (len(smith.runs), len(smith.feedback)) == (1100, 3300)
    assert len(smith.requests) == 39
    dataset, ids = next(iter(smith.datasets)), ",".join(list(smith.projects)[:10])
    assert f"/datasets/{dataset}/compare?selectedSessions={ids}\n" in capsys.readouterr().out
    assert [d["name"] for d in smith.datasets.values()] == [
        "ticket-triage",
        "ticket-triage-held-out",
    ]


def test_a_changed_or_reordered_set_adds_only_what_is_new(smith, task):
    brief(task)
    task.validation_set.reverse()
    task.validation_set[0] = task.validation_set[0] | {"expected": "unknown"}
    task.validation_set.append(task.validation_set[1])
    brief(task)
    assert len(smith.examples) == 16 + 16 + 1
    for metadata, rows in smith.experiments().values():
        assert len(rows) == metadata["rows"]
        assert all(r["scores"]["score"] == (r["output"] == r["expected"]) for r in rows)


def test_an_example_edited_at_the_service_gets_no_score_of_the_old_row(smith, task):
    brief(task)
    edited = next(iter(smith.examples.values()))
    edited["outputs"] = {"expected": "corrected"}
    smith.runs.clear()
    brief(task)
    brief(task)
    assert len(smith.examples) == 33
    assert edited["id"] not in {each["reference_example_id"] for each in smith.runs.values()}


def test_sending_again_asks_what_is_there_and_writes_nothing(smith, task, tmp_path):
    brief(task, run_dir=tmp_path)
    smith.requests.clear()
    LangSmithReporter("triage").send(tmp_path)
    assert {r.path for r in smith.requests if r.method != "GET"} == {"/datasets", "/sessions"}


def test_a_dataset_is_read_by_page_split_and_version(smith):
    rows = KeywordTask.rows(260)
    id = smith.add_dataset("all", examples(rows[:250], split="a") + examples(rows[250:], split="b"))
    smith.tags["v1"] = now()
    late = iter(examples(KeywordTask.rows(99, 900), split="a"))
    smith.after = lambda r: smith.add_example(
        id, next(late) | {"id": f"{len(smith.requests):032x}"}
    )
    found = read_dataset("all", split="a", as_of="v1")
    assert sorted(row["text"] for row in found) == sorted(row["text"] for row in rows[:250])
    assert found[0] in rows and len(smith.requests) < 10
    assert len(read_dataset("all", split=["b"])) == 10
    latest = Counter(row["text"] for row in read_dataset("all"))
    assert len(latest) > 260 and set(latest.values()) == {1}


def test_a_wrong_name_version_split_or_output_is_an_error(smith):
    smith.add_dataset("all", [{"inputs": {"q": 1}, "outputs": {"a": 1, "note": 2}}])
    assert read_dataset("all") == [{"q": 1, "expected": {"a": 1, "note": 2}}]
    assert read_dataset("all", output="a") == [{"q": 1, "expected": 1}]
    for wrong in ({"name": "typo"}, {"as_of": "typo"}, {"split": "typo"}, {"output": "typo"}):
        with pytest.raises(textopt.SetupError, match="typo"):
            read_dataset(**{"name": "all"} | wrong)
    with pytest.raises(textopt.SetupError, match="names no split"):
        read_dataset("all", split=[])


def test_rows_read_from_a_dataset_link_to_their_own_examples(smith, task, tmp_path):
    smith.add_dataset("curated", examples(task.rows(64)))
    rows = pickle.loads(pickle.dumps(read_dataset("curated")))
    run(task, training_set=rows, validation_set=None, test_set=None, run_dir=tmp_path)
    LangSmithReporter("triage").send(tmp_path)
    assert (len(smith.datasets), len(smith.examples)) == (1, 64)
    for metadata, found in smith.experiments().values():
        assert metadata["dataset_version"] and len(found) == 16
        assert all(r["scores"]["score"] == (r["output"] == r["expected"]) for r in found)


def test_copied_rows_find_their_examples_and_edited_ones_do_not(smith, task):
    smith.add_dataset("triage", examples(task.validation_set))
    rows = read_dataset("triage")
    rows[0]["expected"] = "other"
    brief(task, validation_set=[rows[0], *map(dict, rows[1:])], test_set=None)
    assert len(smith.examples) == 17


SSN = "123-45-6789"


def masked(fields):
    return dict.fromkeys(fields, "masked")


@pytest.mark.parametrize(
    ("field", "settings"),
    [
        ("text", {"anonymizer": create_anonymizer([{"pattern": r"\d+", "replace": "#"}])}),
        ("expected", {"anonymizer": create_anonymizer([{"pattern": SSN, "replace": "#"}])}),
        ("text", {"hide_inputs": True}),
        ("text", {"hide_inputs": masked, "hide_metadata": True}),
        ("expected", {"hide_outputs": True}),
        ("expected", {"hide_outputs": masked}),
    ],
)
def test_a_clients_privacy_settings_cover_all_that_is_sent(smith, task, tmp_path, field, settings):
    for rows in (task.training_set, task.validation_set, task.test_set):
        rows[:] = [row | {field: f"{row[field]} {SSN}"} for row in rows]

    def system(texts, row):
        if row == task.validation_set[0]:
            raise KeyError(row[field])
        return row["expected"]

    reporter = LangSmithReporter("triage", client=Client(auto_batch_tracing=False, **settings))
    result = run(
        task,
        seed_candidate={"system": f"Route it, as for {SSN}."},
        demo_components=[],
        run=system,
        score=lambda row, output: textopt.Score(0.5, f"It was {row[field]}."),
        max_metric_calls=60,
        run_dir=tmp_path,
        reporters=[reporter],
    )
    assert "reporter_failed" not in codes(result)
    held = len(smith.projects), len(smith.examples), len(smith.runs)
    assert reporter.send(tmp_path) == len(smith.runs) > 0
    assert held == (len(smith.projects), len(smith.examples), len(smith.runs))
    assert not any(SSN.encode() in request.body for request in smith.requests)
    _, rows = next(iter(smith.experiments().values()))
    assert sum(bool(row["error"]) for row in rows) == 1
    assert rows[1]["scores"] == {"score": 0.5}
    assert bool(rows[1]["feedback"]) == ("anonymizer" in settings)


def test_hidden_metadata_is_hidden_on_experiments_too(smith, task):
    client = Client(hide_metadata=True, auto_batch_tracing=False)
    run(task, max_metric_calls=60, reporters=[LangSmithReporter("triage", client=client)])
    for metadata, rows in smith.experiments().values():
        assert metadata.keys() == {"run_id", "texts_digest", "results_digest"}
        assert [row["metadata"] for row in rows] == [{}] * 16


def test_a_row_keeps_its_run_id_while_its_feedback_is_not_yet_listed(smith, task, tmp_path):
    brief(task, run_dir=tmp_path)
    ids = set(smith.runs)
    smith.feedback.clear()
    assert LangSmithReporter("triage").send(tmp_path) == len(ids)
    assert set(smith.runs) == ids and {uuid.UUID(id).version for id in ids} == {7}


def test_an_old_experiment_with_uuid5_runs_gets_only_the_rows_it_lacks(smith, task, tmp_path):
    brief(task, run_dir=tmp_path)
    count = len(smith.runs)
    for project in smith.projects.values():
        project["start_time"] = "2020-01-01T00:00:00"
    del smith.runs[smith.feedback.popitem()[1]["run_id"]]
    for feedback in smith.feedback.values():
        sent = smith.runs[feedback["run_id"]]
        key = f"{sent['extra']['metadata']['row_id']}-1"
        feedback["run_id"] = str(uuid.uuid5(uuid.UUID(sent["session_id"]), key))
    assert LangSmithReporter("triage").send(tmp_path) == count == len(smith.runs)


def test_an_evaluator_that_gives_only_a_category_is_explained(task):
    def verdict(outputs, reference_outputs):
        return {"key": "right", "value": "yes"}

    with pytest.raises(textopt.RunError, match=r"verdict gave a category \(yes\) and no score"):
        run(task, score=verdict)


def by_name(inputs, outputs, reference_outputs):
    return bool(inputs["text"]) and outputs["output"] == reference_outputs["label"]


async def by_run(run, example):
    return {"key": "by_name", "score": run.outputs["output"] == example.outputs["label"]}


class ByClass(RunEvaluator):
    def evaluate_run(self, run, example=None, evaluator_run_id=None):
        return EvaluationResult(
            key="by_name", score=by_name(run.inputs, run.outputs, example.outputs)
        )


@pytest.mark.parametrize("evaluator", [by_name, by_run, run_evaluator(by_name), ByClass(), ByClass])
def test_evaluators_are_metrics_as_they_are(evaluator):
    row = {"text": "my parcel", "label": "shipping"}
    miss = textopt.Score(0, "Expected 'shipping', got 'billing'.", {"by_name": 0})
    assert scored(evaluator, row, expected="label") == miss
    assert scored(evaluator, row, "shipping", expected="label").value == 1


def test_evaluators_with_weights_comments_categories_and_a_dataset_s_own_names(smith):
    def right(outputs, reference_outputs):
        return outputs == reference_outputs

    def style(outputs):
        return [
            {"key": "short", "score": 0.2, "comment": "Too long."},
            {"key": "tone", "value": "dry"},
        ]

    smith.add_dataset("all", examples(KeywordTask.rows(1)))
    metric = as_metric(right, style, weights={"right": 3}, output_key="queue")
    score = scored(metric, read_dataset("all")[0])
    assert (score.value, score.objectives) == (pytest.approx(0.8), {"right": 1, "short": 0.2})
    assert score.feedback == "style: short: Too long.\ntone: dry"
    with pytest.raises(textopt.SetupError, match="not a LangSmith evaluator"):
        as_metric(lambda one, two, three: 1)


def test_an_evaluator_s_model_calls_are_charged(task):
    @textopt.calls_model("gpt-4o-mini")
    def judge(outputs, reference_outputs):
        textopt.record_usage("gpt-4o-mini", 7, 0)
        return outputs["output"] == reference_outputs["expected"]

    result = run(task, score=judge, max_metric_calls=60, max_cost_usd=9)
    assert result.test_usage.input_tokens == 107 * result.test_metric_calls


def pulled(name):
    return Client(auto_batch_tracing=False).pull_prompt(name, skip_cache=True)


@pytest.mark.parametrize("optimizer", [textopt.GepaOptimizer, textopt.BootstrapSearchOptimizer])
def test_the_pushed_prompt_of_a_chain_sends_what_the_winner_sends(smith, task, llm, optimizer):
    prompt = ChatPromptTemplate([("system", "Route the ticket."), ("human", "{text}")])
    result = optimize_runnable(
        prompt | llm | StrOutputParser(),
        score=task.score,
        reflect=task.reflect,
        optimizer=optimizer(),
        max_metric_calls=40,
        **splits(KeywordTask(8, 8, 1)),
    )
    assert result.best_id and "/prompts/triage/" in push_prompt("triage", result)
    question = {"text": "my {parcel}"}
    assert pulled("triage").invoke(question) == result.runnable.first.invoke(question)
    assert "/prompts/triage/" in push_prompt("triage", result)
    assert len(smith.repos["triage"]["commits"]) == 1
    assert smith.repos["triage"]["repo"]["is_public"] is False


def test_a_pushed_text_keeps_its_variables_and_its_other_braces_stay_text(smith, task):
    seed = {"system": 'Route {text} as {"to": 1}.', "other": "Be brief."}
    result = run(task, seed_candidate=seed, demo_components=[], max_metric_calls=60)
    with pytest.raises(textopt.SetupError, match="component="):
        push_prompt("triage", result)
    for texts in (result.best_candidate, result.best_candidate["system"]):
        with pytest.raises(textopt.SetupError, match="a run's result or a prompt template"):
            push_prompt("triage", texts)
    push_prompt("triage", result, component="system")
    assert pulled("triage").format(text="X") == textopt.fill(
        result.best_candidate["system"], text="X"
    )


def test_a_reporter_needs_a_key_a_client_or_a_login(smith, monkeypatch, tmp_path):
    monkeypatch.delenv("LANGSMITH_API_KEY")
    monkeypatch.setenv("LANGSMITH_CONFIG_FILE", str(profiles := tmp_path / "config.json"))
    with pytest.raises(textopt.SetupError, match="LANGSMITH_API_KEY"):
        LangSmithReporter("triage")
    LangSmithReporter("triage", client=Client(auto_batch_tracing=False))
    profiles.write_text('{"profiles": {"default": {"oauth": {"access_token": "token"}}}}')
    LangSmithReporter("triage")
