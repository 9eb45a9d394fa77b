"""Reads a LangSmith dataset as rows, and uploads rows as its examples."""

from __future__ import annotations

import itertools
import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from langsmith import Client
from langsmith.schemas import Dataset
from langsmith.utils import LangSmithConflictError, LangSmithError, LangSmithNotFoundError

from textopt_common.datasets import DatasetRow, as_fields
from textopt_common.tracking.upload import BATCH, status_of
from textopt_core import SetupError, TransientError
from textopt_core.integration import Json, Source, StoredRow, digest
from textopt_langsmith.multipart import post_parts
from textopt_langsmith.private import Mask

SERVICE = "langsmith"
_PAGE = 100
_ROW_ID = "textopt_row_id"


def read_dataset(
    name: str,
    *,
    split: str | Sequence[str] | None = None,
    as_of: datetime | str = "latest",
    output: str | None = None,
    client: Client | None = None,
) -> list[DatasetRow]:
    """A dataset's examples as rows: their inputs, and their reference output as `expected`.

    Args:
        name: The dataset.
        split: One or more of its splits. By default, all examples.
        as_of: A version's tag, or a time. Every page is read from that one version.
        output: The field of the reference outputs to use. By default the only one, or else all.
        client: By default, one configured by the environment.

    Raises:
        SetupError: There is no such dataset, version or output, or no example in the split. A
            request that the service refuses raises the SDK's own error.
    """
    splits = [split] if isinstance(split, str) else split
    if splits is not None and not (splits and all(splits)):  # the service would send every split
        raise SetupError(f"split={split!r} names no split. Leave it out to read all examples.")
    client = client or Client(auto_batch_tracing=False)
    try:
        dataset = client.read_dataset(dataset_name=name)
        tag, time = (as_of, None) if isinstance(as_of, str) else (None, as_of)
        pinned = client.read_dataset_version(dataset_id=dataset.id, tag=tag, as_of=time)
    except LangSmithNotFoundError:
        raise SetupError(f"LangSmith has no dataset {name!r} with a version {as_of!r}.") from None
    version = pinned.as_of.isoformat()
    found = _examples(client, dataset, as_of=version, splits=splits)
    examples = sorted(found, key=lambda example: example["id"])
    if not examples:
        where = f" in the split {split!r}" if split else ""
        raise SetupError(f"The LangSmith dataset {name!r} has no examples{where}.")
    fields = sorted({field for example in examples for field in example.get("outputs") or ()})
    if output is not None and output not in fields:
        raise SetupError(f"output={output!r}, but the reference outputs of {name!r} are {fields}.")
    output = output or (fields[0] if len(fields) == 1 else None)
    rows = []
    for example in examples:
        outputs = example.get("outputs") or {}
        rows.append(
            DatasetRow(
                example.get("inputs") or {},
                outputs.get(output) if output else outputs or None,
                Source(SERVICE, str(dataset.id), example["id"], version),
                metadata=example.get("metadata"),
                reference=outputs,
            )
        )
    return rows


class Examples:
    """A dataset, and the example in it for each of a split's rows."""

    def __init__(self, client: Client, dataset: Dataset, *, is_new: bool = False) -> None:
        self._client, self.dataset, self._is_new = client, dataset, is_new
        self.ids: dict[str, str] = {}

    @classmethod
    def named(cls, client: Client, name: str) -> Examples:
        try:
            return cls(client, client.create_dataset(name), is_new=True)
        except LangSmithConflictError:
            pass
        return cls(client, client.read_dataset(dataset_name=name))

    def match_or_create(self, rows: Mapping[str, StoredRow], field: str) -> None:
        """Give each row the example it was read from, or one with its content, or a new one."""
        for id, row in rows.items():
            if row.source and row.source.dataset_id == str(self.dataset.id):
                self.ids[id] = row.source.example_id
        if len(self.ids) == len(rows):
            return
        stored = [] if self._is_new else list(_examples(self._client, self.dataset))
        taken = {example["id"] for example in stored}
        known = {
            (_content(e.get("inputs"), e.get("outputs")), (e.get("metadata") or {}).get(_ROW_ID)): e
            for e in stored
        }
        new, mask = [], Mask(self._client)
        for id, row in rows.items():
            if id in self.ids:
                continue
            inputs = as_fields(row.input, "input")
            outputs = None if row.expected is None else as_fields(row.expected, field)
            content = _content(inputs, outputs)
            inputs, outputs = mask.inputs(inputs), mask.outputs(outputs)
            # Different rows may look alike once masked, so only the row's id can match those.
            keys = (content, id), (content, None), (_content(inputs, outputs), id)
            if match := next((known[key] for key in keys if key in known), None):
                self.ids[id] = match["id"]
                continue
            # The first id is taken if someone has since edited the example that we made.
            names = (uuid.uuid5(self.dataset.id, f"{id} {content} {n}") for n in itertools.count())
            name = next(each for each in names if str(each) not in taken)
            self.ids[id] = str(name)
            new.append(
                {
                    f"{name}": {"created_at": datetime.now(UTC), "metadata": {_ROW_ID: id}},
                    f"{name}.inputs": inputs,
                    f"{name}.outputs": outputs,
                }
            )
        for start in range(0, len(new), BATCH):
            self._create(new[start : start + BATCH])

    def _create(self, examples: Sequence[Mapping[str, Json]]) -> None:
        root = "" if self._client.api_url.rstrip("/").endswith("/v1") else "/v1"
        path = f"{root}/platform/datasets/{self.dataset.id}/examples"
        try:
            post_parts(self._client, path, (part for each in examples for part in each.items()))
            return
        except LangSmithConflictError:
            raise TransientError("Another run is adding the same examples.") from None
        except LangSmithError as error:
            if status_of(error) != 413 or len(examples) == 1:
                raise
        self._create(examples[: len(examples) // 2])
        self._create(examples[len(examples) // 2 :])


def _content(inputs: Json, outputs: Json) -> str:
    """A digest of an example's content. It ignores the name of a single output."""
    while isinstance(outputs, dict) and len(outputs) <= 1:
        outputs = next(iter(outputs.values()), None)
    return digest(json.loads(json.dumps([inputs or {}, outputs]), parse_int=float))


def _examples(client: Client, dataset: Dataset, **filters: Json) -> Iterator[Json]:
    # Client.list_examples makes one more request for each row in a workspace with no project.
    for offset in itertools.count(0, _PAGE):
        query = {"dataset": dataset.id, "offset": offset, "limit": _PAGE, **filters}
        page = client.request_with_retries("GET", "/examples", params=query).json()
        yield from page
        if len(page) < _PAGE:
            return
