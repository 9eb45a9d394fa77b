from collections import Counter

import pytest

import textopt_core as textopt
from helpers import run
from textopt_braintrust import BraintrustReporter, datasets, read_dataset
from textopt_core import events


def records(rows):
    return [{"input": {"text": row["text"]}, "expected": row["expected"]} for row in rows]


def labels(row):
    return tuple(row["metadata"][name] for name in ("iteration", "phase", "split", "candidate_id"))


def test_every_rollout_is_logged_when_asked_and_the_same_from_the_folder(brain, task, tmp_path):
    seen, reporter = [], BraintrustReporter("triage", log_rollouts=True)
    run(task, reporters=[reporter, seen.append], run_dir=tmp_path)
    paid = [event for event in seen if isinstance(event, events.RolloutFinished)]
    live = brain.logs()
    assert Counter(map(labels, live)) == Counter(
        (e.iteration, e.phase, e.outcome.row.split, e.candidate.id) for e in paid
    )
    assert sum("project_logs" in request.path for request in brain.requests) < len(paid) / 20
    for stored in brain.events.values():
        stored.clear()
    reporter.send(tmp_path)
    reporter.send(tmp_path)
    assert brain.logs() == live


def test_by_default_nothing_is_logged_and_the_seed_is_the_baseline(brain, task, capsys):
    run(task, reporters=[BraintrustReporter("a/b")], max_metric_calls=60)
    seed, child, *_, held_out = brain.stored.values()
    assert not brain.logs() and child["base_exp_id"] == seed["id"] and "base_exp_id" not in held_out
    assert f"{brain.url}/app/acme%20inc/p/a%2Fb/experiments\n" in capsys.readouterr().out


def test_scores_beyond_one_become_metrics(brain, task):
    def score(row, output):
        return textopt.Score(10 * (output == row["expected"]), objectives={"tone": 0.5})

    run(
        task,
        score=score,
        reporters=[BraintrustReporter("t", experiment_prefix="p")],
        max_metric_calls=60,
    )
    _, rows = brain.experiments()["p/cand-0"]
    assert {row["metrics"]["raw_score"] for row in rows} == {0, 10}
    assert all(row["scores"] == {"tone": 0.5} for row in rows)


def test_a_dataset_is_read_by_page_and_version_in_its_latest_state(brain, monkeypatch):
    monkeypatch.setattr(datasets, "_PAGE", 2)
    history = [{"input": f"q{n}", "expected": n, "metadata": {"n": n}} for n in range(5)]
    brain.add_dataset("triage", "all", [*history, {"id": "r0", "input": "q0", "expected": "new"}])
    rows = read_dataset("triage", "all")
    assert rows == [{"input": f"q{n}", "expected": n or "new"} for n in range(5)]
    assert rows[1].metadata == {"n": 1}
    assert [row["expected"] for row in read_dataset("triage", "all", version=3)] == [0, 1, 2]


def test_a_wrong_name_or_an_empty_set_is_an_error_and_creates_nothing(brain):
    brain.add_dataset("triage", "empty", [])
    with pytest.raises(textopt.SetupError, match="no dataset 'typo'"):
        read_dataset("triage", "typo")
    with pytest.raises(textopt.SetupError, match="is empty"):
        read_dataset("triage", "empty")
    with pytest.raises(textopt.SetupError, match="name must be text"):
        read_dataset("triage", None)  # the service would take this for no filter
    assert not brain.projects and len(brain.datasets) == 1


def test_results_link_to_the_records_they_came_from(brain, task):
    id = brain.add_dataset("triage", "all", records(task.validation_set))
    rows = read_dataset("triage", "all")
    reporter = BraintrustReporter("triage", experiment_prefix="p")
    run(task, validation_set=rows, reporters=[reporter], max_metric_calls=60)
    seed = next(iter(brain.stored.values()))
    assert (seed["dataset_id"], seed["dataset_version"]) == (id, "16")
    linked = {row["origin"]["id"]: row["input"] for row in brain.experiments()["p/cand-0"][1]}
    assert linked == {each["id"]: each["input"] for each in brain.datasets[id]["history"]}


def test_no_key_is_refused_before_the_run():
    with pytest.raises(textopt.SetupError, match="BRAINTRUST_API_KEY"):
        BraintrustReporter("triage")
