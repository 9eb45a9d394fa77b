"""Progress and the trackers. Each side of a tracker sends the same rows to a new experiment."""

import io
import uuid
from contextlib import redirect_stderr
from datetime import UTC, datetime
from functools import partial

import langsmith
from tqdm import tqdm

import braintrust
import textopt_braintrust
import textopt_core as textopt
import textopt_langsmith
from bench.speed import servers, task
from bench.speed.tickets import tickets
from bench.speed.timing import OURS, case, new_name

sending = partial(case, 100, 2_000, per="row")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@case(300, 5_000, unit="rollouts", per="rollout")
def progress(budget):
    def ours():
        with redirect_stderr(Terminal()) as terminal:
            rollouts = textopt.optimize(**task.options(budget)).metric_calls
        assert "rollouts" in terminal.getvalue()
        return rollouts

    def with_tqdm():
        async def score(row, output):
            bar.update()
            return task.score(row, output)

        adapter = textopt.FunctionAdapter(task.arun, score)
        with tqdm(total=budget, file=Terminal()) as bar:
            return textopt.optimize(**task.options(budget, adapter=adapter)).metric_calls

    return {OURS: ours, "the same run, with tqdm in its metric": with_tqdm}


def stored_run(count):
    """Its folder, its validation rows, and each candidate's outcome for each row's text."""
    servers.start()
    rows, optimizer = tickets(count // 5, seed=1), textopt.RandomSearchOptimizer()
    folder = textopt.optimize(
        **task.options(count, validation_set=rows, optimizer=optimizer)
    ).run_dir
    sweeps = [
        {outcome.row.datum.input["text"]: outcome for outcome in event.outcomes}
        for event in textopt.replay_run(folder)
        if isinstance(event, textopt.events.CandidateValidated)
    ]
    return folder, rows, sweeps


def delivering(variable, sweeps, sides):
    """Loggers drop rows silently, so the server is asked how many scores arrived."""

    def checked(send):
        servers.ask(variable, "received")
        send()
        received = servers.ask(variable, "received")
        assert received == sum(map(len, sweeps)), received
        return received

    return {name: partial(checked, send) for name, send in sides.items()}


def upload_examples(client, rows):
    dataset = client.create_dataset(new_name())
    examples = [
        {"id": uuid.uuid4(), "inputs": {"text": row["text"]}, "outputs": {"queue": row["expected"]}}
        for row in rows
    ]
    client.create_examples(dataset_id=dataset.id, examples=examples)
    return dataset, examples


def log_with_client(rows, sweeps):
    client = langsmith.Client()
    dataset, examples = upload_examples(client, rows)
    for sweep in sweeps:
        project = client.create_project(new_name(), reference_dataset_id=dataset.id)
        for example in examples:
            outcome, id, now = sweep[example["inputs"]["text"]], uuid.uuid4(), datetime.now(UTC)
            place = {"trace_id": id, "session_id": project.id, "start_time": now}
            client.create_run(
                "rollout",
                example["inputs"],
                "chain",
                id=id,
                dotted_order=f"{now:%Y%m%dT%H%M%S%fZ}{id}",
                reference_example_id=example["id"],
                outputs={"output": outcome.output},
                end_time=now,
                **place,
            )
            client.create_feedback(
                id, "score", score=outcome.score, comment=outcome.feedback, **place
            )
    client.flush()


def log_with_evaluate(rows, sweeps):
    client = langsmith.Client()
    dataset, _ = upload_examples(client, rows)
    examples = list(client.list_examples(dataset_id=dataset.id))

    def log(sweep):
        def target(inputs):
            return {"output": sweep[inputs["text"]].output}

        def score(inputs):
            outcome = sweep[inputs["text"]]
            return {"key": "score", "score": outcome.score, "comment": outcome.feedback}

        client.evaluate(
            target,
            examples,
            [score],
            experiment_prefix="bench",
            max_concurrency=4,
            disable_evaluator_tracing=True,
        )

    for sweep in sweeps:
        log(sweep)
    client.flush()


@sending()
def langsmith_experiments(count):
    folder, rows, sweeps = stored_run(count)
    sides = {
        OURS: lambda: textopt_langsmith.LangSmithReporter(new_name()).send(folder),
        "`create_run` and `create_feedback`, batched": partial(log_with_client, rows, sweeps),
        "`Client.evaluate`": partial(log_with_evaluate, rows, sweeps),
    }
    return delivering("LANGSMITH_ENDPOINT", sweeps, sides)


@sending()
def braintrust_experiments(count):
    folder, rows, sweeps = stored_run(count)

    def ours():
        textopt_braintrust.BraintrustReporter("bench", experiment_prefix=new_name()).send(folder)

    def with_sdk():
        no_git = braintrust.git_fields.GitMetadataSettings(collect="none")
        for sweep in sweeps:
            experiment = braintrust.init(
                "bench", new_name(), set_current=False, git_metadata_settings=no_git
            )
            for row in rows:
                outcome = sweep[row["text"]]
                experiment.log(
                    input={"text": row["text"]},
                    expected=row["expected"],
                    output=outcome.output,
                    scores={"score": outcome.score},
                    metadata={"feedback": outcome.feedback},
                )
        experiment.flush()

    return delivering("BRAINTRUST_API_URL", sweeps, {OURS: ours, "`experiment.log`": with_sdk})


@case(100, 5_000, per="row")
def langsmith_dataset(count):
    servers.start()
    client = langsmith.Client()
    name = upload_examples(client, tickets(count))[0].name
    return {
        OURS: lambda: len(textopt_langsmith.read_dataset(name, client=client)),
        "`list_examples`": lambda: len(list(client.list_examples(dataset_name=name))),
    }


@case(100, 5_000, per="row")
def braintrust_dataset(count):
    servers.start()
    name = new_name()
    records = [{"input": row["text"], "expected": row["expected"]} for row in tickets(count)]
    servers.ask(
        "BRAINTRUST_API_URL", "dataset", {"project": "bench", "name": name, "records": records}
    )
    return {
        OURS: lambda: len(textopt_braintrust.read_dataset("bench", name)),
        "`init_dataset`": lambda: len(list(braintrust.init_dataset("bench", name))),
    }
