"""A Braintrust dataset as rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from textopt_braintrust.client import SERVICE, new_client
from textopt_common.datasets import DatasetRow, as_fields
from textopt_common.tracking.tracker import Name
from textopt_core import SetupError
from textopt_core.integration import Json, Source, check_values

if TYPE_CHECKING:
    from braintrust.api import BraintrustClient

_PAGE = 1000


def read_dataset(
    project: str,
    name: str,
    *,
    version: str | int | None = None,
    api_key: str | None = None,
    app_url: str | None = None,
    org_name: str | None = None,
) -> list[DatasetRow]:
    """A dataset's records as rows for any of a run's splits, in the order of their ids.

    A row has the fields of its record's input (or `input`, if that is not a dict), and `expected`.
    The record's metadata is `row.metadata`, which scorers get and the system does not. Results
    that `BraintrustReporter` sends link back to the record, unless you have edited the row.

    It makes one request for each 1,000 records. Unlike `braintrust.init_dataset`, it creates
    nothing.

    Args:
        project: The project that holds the dataset.
        name: The dataset.
        version: A transaction id. By default the latest is read, so pin it for a run that you
            may resume: a run's folder is refused once its rows have changed.
        api_key: By default from the environment, as are `app_url` and `org_name`.

    Raises:
        SetupError: There is no key, no such dataset, or nothing in it. A request that the service
            refuses raises the SDK's own error.
    """
    check_values(Name, project=project, name=name)  # a blank one would match any dataset
    with new_client(api_key, app_url, retries=True) as client:
        organization = client.auth.login(org_name=org_name).organization.name
        found = client.openapi.datasets.get_dataset(
            project_name=project, dataset_name=name, org_name=organization
        )["objects"]
        if not found:
            raise SetupError(f"Braintrust has no dataset {name!r} in a project {project!r}.")
        id = found[0]["id"]
        records = _records(client, id, None if version is None else str(version))
    if not records:
        raise SetupError(f"The Braintrust dataset {name!r} in {project!r} is empty.")
    read_at = str(version or max(int(record["_xact_id"]) for record in records))
    return [
        DatasetRow(
            as_fields(record.get("input"), "input"),
            record.get("expected"),
            Source(SERVICE, id, record["id"], read_at),
            metadata=record.get("metadata"),
        )
        for record in records
    ]


def _records(client: BraintrustClient, dataset_id: str, version: str | None) -> list[Json]:
    """Pages go back through the history, so a record's first entry is its latest state."""
    records: dict[str, Json] = {}
    query: Any = {"limit": _PAGE} | ({} if version is None else {"version": version})
    while True:
        page = client.openapi.datasets.post_dataset_id_fetch(dataset_id, body=query)
        for record in page["events"]:
            records.setdefault(record["id"], record)
        if not page["events"] or not page.get("cursor"):
            return [records[id] for id in sorted(records)]
        query["cursor"] = page["cursor"]


def bare_input(input: Json) -> Json:
    """A row's input as Braintrust has it: `{"input": x}` is just x."""
    return input["input"] if isinstance(input, dict) and input.keys() == {"input"} else input
