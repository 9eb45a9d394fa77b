"""Sends a run to LangSmith as experiments."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from langsmith import Client, uuid7_from_datetime
from langsmith.schemas import APIFeedbackSource, FeedbackCreate, TracerSession
from langsmith.utils import LangSmithConflictError
from urllib3.util import Retry

from textopt_common.datasets import as_fields
from textopt_common.tracking.experiments import (
    SCORE,
    Experiment,
    ExperimentRow,
    RemoteExperiment,
    Service,
)
from textopt_common.tracking.tracker import REQUEST_SECONDS, Name, Tracker
from textopt_common.tracking.upload import Settings
from textopt_core import SetupError, events
from textopt_core.integration import Json, check_values, digest
from textopt_langsmith.datasets import SERVICE, Examples
from textopt_langsmith.multipart import post_parts
from textopt_langsmith.private import Mask, has_credentials

_UNMEASURED = "unmeasured"
_MAX_SCORE = 99_999.9999
_MAX_KEY = 180
_MAX_AGE = timedelta(hours=12)  # LangSmith refuses runs from more than a day ago
_HASH_BITS = 2**76 - 1  # what follows the timestamp and the version in a UUID
# An experiment is found again by these. They are hashes, so they are sent unmasked.
_IDENTITY = ("run_id", "texts_digest", "results_digest")


class LangSmithReporter(Tracker):
    """Sends each validated candidate as an experiment on one dataset, and the winner's test.

    Args:
        dataset: Holds the validation rows. It is created if need be, and gains the rows it lacks.
            Rows that all come from `read_dataset` stay with their own dataset.
        experiment_prefix: Starts the experiments' names. By default, `dataset` and the run's id.
        test_dataset: Holds the test rows. By default `<dataset>-held-out`.
        client: By default, one configured by the environment.
    """

    def __init__(
        self,
        dataset: str,
        *,
        experiment_prefix: str | None = None,
        test_dataset: str | None = None,
        client: Client | None = None,
    ) -> None:
        check_values(Name, dataset=dataset)
        check_values(Name | None, experiment_prefix=experiment_prefix, test_dataset=test_dataset)
        self._names = {"validation": dataset, "test": test_dataset or f"{dataset}-held-out"}
        self._client = client or Client(
            auto_batch_tracing=False,
            retry_config=Retry(0, raise_on_status=False),
            timeout_ms=REQUEST_SECONDS * 1000,
        )
        if client is None and not has_credentials(self._client):
            raise SetupError("LangSmith needs a key. Set LANGSMITH_API_KEY.")
        name = type(self).__name__
        super().__init__(Settings(name, dataset, experiment_prefix, self._client.api_key))

    def connect(self, start: events.RunStarted) -> Service:
        return _LangSmith(self._client, self._names, start.reader.field)


class _LangSmith(Service):
    def __init__(self, client: Client, names: Mapping[str, str], field: str) -> None:
        self._client, self._names, self._field = client, names, field
        self._splits: dict[str, Examples] = {}
        self._examples: dict[str, Examples] = {}
        self._start_times: dict[str, datetime] = {}
        self._mask = Mask(client)

    def open(self, experiment: Experiment) -> RemoteExperiment | None:
        examples, client = self._examples_for(experiment), self._client
        if source := experiment.source(SERVICE):
            experiment.metadata["dataset_version"] = source.version
        try:
            project = client.create_project(
                experiment.name,
                reference_dataset_id=examples.dataset.id,
                metadata=self._masked(experiment.metadata),
            )
        except LangSmithConflictError:
            remote = None
        else:
            remote = self._remote(project, experiment)
        if remote := remote or self._reopen(experiment, examples):
            self._examples[remote.id] = examples
        return remote

    def write(self, remote: RemoteExperiment, entries: Sequence[ExperimentRow]) -> None:
        parts = (part for entry in entries for part in self._parts(remote, entry))
        post_parts(self._client, "/runs/multipart", parts)

    def update(self, remote: RemoteExperiment, metadata: Mapping[str, Json]) -> None:
        self._client.update_project(
            remote.id, metadata={**remote.metadata, **self._masked(metadata)}
        )

    def link(self, remotes: Sequence[RemoteExperiment]) -> str:
        ids = ",".join(remote.id for remote in remotes)
        return f"{self._examples[remotes[0].id].dataset.url}/compare?selectedSessions={ids}"

    def _examples_for(self, experiment: Experiment) -> Examples:
        if (split := experiment.split) not in self._splits:
            client = self._client
            if source := experiment.source(SERVICE):
                examples = Examples(client, client.read_dataset(dataset_id=source.dataset_id))
            else:
                examples = Examples.named(client, self._names[split])
            examples.match_or_create(experiment.rows, self._field)
            self._splits[split] = examples
        return self._splits[split]

    def _reopen(self, experiment: Experiment, examples: Examples) -> RemoteExperiment | None:
        project = self._client.read_project(project_name=experiment.name)
        is_same = project.reference_dataset_id == examples.dataset.id
        if not is_same or not experiment.is_stored_as(project.metadata):
            return None
        remote = self._remote(project, experiment)
        # Every run is sent with one of these two, and feedback can be listed by experiment.
        feedback = self._client.list_feedback(feedback_key=[SCORE, _UNMEASURED], session=remote.id)
        uploaded = {each.run_id.int & _HASH_BITS for each in feedback if each.run_id}
        remote.uploaded_keys = {
            entry.key for entry in experiment.entries if _hash(remote, entry) in uploaded
        }
        return remote

    def _remote(self, project: TracerSession, experiment: Experiment) -> RemoteExperiment:
        """Runs get the project's start time, if it is recent, so a resent row keeps its id."""
        now, start = datetime.now(UTC), project.start_time.astimezone(UTC)
        self._start_times[str(project.id)] = start if abs(now - start) < _MAX_AGE else now
        return RemoteExperiment(str(project.id), experiment.name, project.metadata)

    def _masked(self, metadata: Mapping[str, Json]) -> dict[str, Json]:
        return self._mask.metadata(metadata) | {name: metadata[name] for name in _IDENTITY}

    def _parts(self, remote: RemoteExperiment, entry: ExperimentRow) -> Iterator[tuple[str, Json]]:
        mask, outcome, start = self._mask, entry.outcome, self._start_times[remote.id]
        id = _run_id(remote, entry, start)
        run = {
            "id": id,
            "trace_id": id,
            "dotted_order": f"{start:%Y%m%dT%H%M%S%fZ}{id}",
            "name": remote.name,
            "run_type": "chain",
            "session_id": remote.id,
            "reference_example_id": self._examples[remote.id].ids[outcome.row.id],
            "start_time": start,
            "end_time": start,
        }
        yield f"post.{id}", run
        yield f"post.{id}.inputs", mask.inputs(as_fields(entry.row.input, "input"))
        if entry.error:
            yield f"post.{id}.error", mask.text(entry.error) or "The system raised an error."
        else:
            yield f"post.{id}.outputs", mask.outputs(as_fields(outcome.output, "output"))
        yield f"post.{id}.extra", {"metadata": mask.metadata(entry.metadata)}
        for key, fields in _feedback_by_key(entry, mask.text(outcome.feedback)).items():
            feedback = FeedbackCreate(
                id=uuid.uuid5(id, key),
                run_id=id,
                trace_id=id,
                session_id=uuid.UUID(remote.id),
                start_time=start,
                created_at=start,
                modified_at=start,
                key=key if len(key) <= _MAX_KEY else f"{key[: _MAX_KEY - 7]} {digest(key)[:6]}",
                feedback_source=APIFeedbackSource(metadata={}),
                **fields,
            )
            body = feedback.model_dump(exclude_none=True, exclude={"extend_trace_retention"})
            yield f"feedback.{feedback.id}", body


def _feedback_by_key(entry: ExperimentRow, comment: str | None) -> dict[str, dict[str, Json]]:
    """A row's feedback by key. LangSmith rejects a whole batch for one score out of range."""
    feedback: dict[str, dict[str, Json]] = {
        name: {"score": round(value, 4)} if abs(value) <= _MAX_SCORE else {"value": str(value)}
        for name, value in entry.scores.items()
    } or {_UNMEASURED: {"value": entry.outcome.status}}
    feedback[SCORE if entry.scores else _UNMEASURED]["comment"] = comment
    return feedback


def _run_id(remote: RemoteExperiment, entry: ExperimentRow, start: datetime) -> uuid.UUID:
    """A UUID v7 of the start time, as the SDK makes them, with a hash for its random bits."""
    return uuid.UUID(int=uuid7_from_datetime(start).int & ~_HASH_BITS | _hash(remote, entry))


def _hash(remote: RemoteExperiment, entry: ExperimentRow) -> int:
    """The part of a run's id that names its row, whenever it was sent."""
    return uuid.uuid5(uuid.UUID(remote.id), entry.key).int & _HASH_BITS
