"""Sends a run to Braintrust as experiments and logs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from textopt_braintrust.client import SERVICE, new_client
from textopt_braintrust.datasets import bare_input
from textopt_common.tracking.experiments import Experiment, ExperimentRow, RemoteExperiment, Service
from textopt_common.tracking.tracker import REQUEST_SECONDS, Name, Tracker
from textopt_common.tracking.upload import Settings
from textopt_core import events
from textopt_core.integration import Json, check_values, digest

if TYPE_CHECKING:
    from braintrust.api import BraintrustClient


class BraintrustReporter(Tracker):
    """Sends each validated candidate as an experiment, and the winner's test as one more.

    Args:
        project: It is created if need be.
        experiment_prefix: Starts the experiments' names. By default, `textopt-` and the run's id.
        log_rollouts: Also send every rollout to the project's logs.
        api_key: By default from the environment, as are `app_url` and `org_name`.
    """

    def __init__(
        self,
        project: str,
        *,
        experiment_prefix: str | None = None,
        log_rollouts: bool = False,
        api_key: str | None = None,
        app_url: str | None = None,
        org_name: str | None = None,
    ) -> None:
        check_values(Name, project=project)
        check_values(Name | None, experiment_prefix=experiment_prefix)
        self._project, self._org_name = project, org_name
        self._client = new_client(api_key, app_url, retries=False)
        name, key = type(self).__name__, self._client.api_key
        super().__init__(Settings(name, "textopt", experiment_prefix, key, log_rollouts))

    def connect(self, start: events.RunStarted) -> Service:
        return _Braintrust(self._client, self._project, self._org_name)


class _Braintrust(Service):
    """Uses the REST API: the SDK's background logger drops batches without saying which."""

    def __init__(self, client: BraintrustClient, project: str, org_name: str | None) -> None:
        self._client, self._project, self._org_name = client, project, org_name
        self._seed_id: str | None = None
        self._out_of_range: set[str] = set()

    @cached_property
    def _organization(self) -> str:
        return self._client.auth.login(org_name=self._org_name).organization.name

    @cached_property
    def _project_id(self) -> str:
        organization, projects = self._organization, self._client.openapi.projects
        return projects.post_project(body={"name": self._project, "org_name": organization})["id"]

    def open(self, experiment: Experiment) -> RemoteExperiment | None:
        body: Any = {
            "project_id": self._project_id,
            "name": experiment.name,
            "metadata": experiment.metadata,
            "public": False,
            "ensure_new": False,
        }
        if experiment.split == "validation" and self._seed_id:
            body["base_exp_id"] = self._seed_id
        if source := experiment.source(SERVICE):
            body |= {"dataset_id": source.dataset_id, "dataset_version": source.version}
        stored = self._client.openapi.experiments.post_experiment(body=body)
        if not experiment.is_stored_as(metadata := stored.get("metadata") or {}):
            return None
        if experiment.metadata["candidate_id"] == 0:
            self._seed_id = stored["id"]
        self._find_out_of_range(experiment.entries)
        return RemoteExperiment(stored["id"], stored["name"], metadata)

    def write(self, remote: RemoteExperiment, entries: Sequence[ExperimentRow]) -> None:
        self._insert("experiment", remote.id, entries)

    def log(self, entries: Sequence[ExperimentRow]) -> None:
        self._find_out_of_range(entries)
        self._insert("project_logs", self._project_id, entries)

    def update(self, remote: RemoteExperiment, metadata: Mapping[str, Json]) -> None:
        self._client.openapi.experiments.patch_experiment_id(remote.id, body={"metadata": metadata})

    def link(self, remotes: Sequence[RemoteExperiment]) -> str:
        path = ["app", self._organization, "p", self._project, "experiments"]
        path += [remotes[0].name] if len(remotes) == 1 else []
        return "/".join([self._client.router.app_url, *(quote(part, safe="") for part in path)])

    def _find_out_of_range(self, entries: Sequence[ExperimentRow]) -> None:
        scores = (score for entry in entries for score in entry.scores.items())
        self._out_of_range.update(name for name, value in scores if not 0 <= value <= 1)

    def _insert(self, kind: str, id: str, entries: Sequence[ExperimentRow]) -> None:
        """An event replaces the one with its id. The generated client has no call for logs."""
        from braintrust.api import RequestTarget, RetryPolicy

        client = self._client
        client.transport.request(
            "POST",
            client.router.resolve(RequestTarget.API, f"/v1/{kind}/{id}/insert"),
            json={"events": [self._event(digest([id, entry.key]), entry) for entry in entries]},
            headers={"Authorization": f"Bearer {client.api_key}"},
            retry_policy=RetryPolicy(max_attempts=1, timeout=REQUEST_SECONDS),
        )

    def _event(self, id: str, entry: ExperimentRow) -> dict[str, Json]:
        # Braintrust's scores lie within 0 and 1. Its metrics take any number.
        scores, out_of_range, source = entry.scores.items(), self._out_of_range, entry.row.source
        event = {
            "id": id,
            "span_id": id,
            "root_span_id": id,
            "span_attributes": {"name": "rollout", "type": "eval"},
            "input": bare_input(entry.row.input),
            "expected": entry.row.expected,
            "output": entry.outcome.output,
            "error": entry.error,
            "scores": {name: value for name, value in scores if name not in out_of_range},
            "metrics": {f"raw_{name}": value for name, value in scores if name in out_of_range},
            "metadata": entry.metadata,
        }
        if source and source.service == SERVICE:
            origin = {"object_id": source.dataset_id, "id": source.example_id}
            event["origin"] = {"object_type": "dataset", **origin}
        return event
